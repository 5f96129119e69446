"""What decides the values that a job measures, and the one test of whether two runs had the same."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ci_gen.base.file_ids import content_id
from ci_gen.base.records import to_json
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash, some
from ci_gen.results.environment import Environment, environment_changes

# Keys of `Inputs.variables`, for the digests of them all and of those that the job's settings name.
ALL_VARIABLES = "*"
USED_VARIABLES = "used"
# Keys of `Inputs.settings`. The first two define the test, wherever and however often it runs.
COMMAND = "the command or its model config"
SIZE = "the nodes, GPUs or tasks"
RUN_NAME = "the run's name"


@dataclass(frozen=True)
class RecordedCode:
    """A snapshot as a record keeps it: a commit, and how the files differed from that."""

    digest: str  # of the files that can reach the job
    commit: str | None = None
    edits: Mapping[str, str] | None = None  # as in Snapshot; None, like the next, if there were too many
    untracked: Mapping[str, str] | None = None
    # What git does not track there was left by the runner's set-up, and no other checkout has it.
    is_ci_checkout: bool = False
    definitions: str = ""  # a digest of the recipe and the configs, which count only through the settings


@dataclass(frozen=True)
class Inputs:
    """All but the code and the environment are digests, by the words in which a message names them."""

    code: RecordedCode
    settings: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)  # those that the job inherits
    other_files: Mapping[str, str] = field(default_factory=dict)  # beyond the snapshot; only reuse reads them
    environment: Environment | None = None

    def digest(self) -> str:
        """Return an id that runs with the same inputs share, leaving out their environment."""
        parts = (self.code.digest, self.settings, self.variables.get(ALL_VARIABLES), self.other_files)
        return short_hash(repr(to_json(parts)), 40)

    def for_sharing(self) -> Inputs:
        """Drop the digest of each single variable, which would help to guess a value from a CI artifact."""
        variables = {name: digest for name, digest in self.variables.items() if not name.startswith("$")}
        return replace(self, variables=variables)


@dataclass(frozen=True)
class PlannedInputs:
    """What a job would be given if it ran now."""

    inputs: Inputs
    snapshot: Snapshot
    reaches: Callable[[str], bool]  # whether a file can change what the job measures
    definitions: frozenset[str] = frozenset()  # the files that its settings come from
    # Looks at a recorded environment as it is now. Gives None where that cannot be done from here.
    observe: Callable[[Environment], Environment | None] = lambda _: None


@dataclass(frozen=True)
class Differences:
    """How a record's inputs differ from those of a planned job. It is false if they are the same."""

    files: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # also what differs in the code, where no file can be named
    environment: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.files or self.settings or self.environment)

    @property
    def in_working_tree(self) -> bool:
        return bool(self.files or self.settings)

    def __str__(self) -> str:
        code = [f"the code ({some(self.files, 5)})"] if self.files else []
        return some([*self.settings, *code, *self.environment], 6)


def differences(recorded: Inputs, planned: PlannedInputs, *, strict: bool = False) -> Differences:
    """Say how a record's inputs differ from what the job would get now.

    `strict` is for taking an old run in place of a new one. Then the launcher's variables count too,
    and so does every file that is not certain to be a job's output.
    """
    now = planned.inputs
    settings = _changed_keys(recorded.settings, now.settings)
    if strict:
        settings += _changed_keys(recorded.other_files, now.other_files)
        settings += _changed_variables(recorded.variables, now.variables)

    files: list[str] = []
    is_same_code = recorded.code.digest == now.code.digest
    if settings or not is_same_code:
        changed = _changed_files(recorded.code, planned.snapshot, strict)
        if changed is None and not is_same_code:
            settings.append(_unlisted_code(recorded.code, planned.snapshot))
        for name in changed or ():
            # A definition counts through the settings that result, so a new rule or comment is no change.
            if planned.reaches(name) or (settings and name in planned.definitions):
                files.append(name)

    environment: list[str] = []
    current = planned.observe(recorded.environment) if recorded.environment else None
    if recorded.environment and current:
        environment = environment_changes(recorded.environment, current)
    elif recorded.environment and recorded.environment.is_visible:
        environment.append("its Python or its image, which is gone")
    is_local_run = bool(recorded.variables) and not recorded.code.is_ci_checkout
    has_other_variables = recorded.variables.get(USED_VARIABLES) != now.variables.get(USED_VARIABLES)
    if is_local_run and has_other_variables and not strict:
        environment.append("a variable that its command uses")
    return Differences(tuple(files), tuple(settings), tuple(environment))


def _changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]


def _changed_variables(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    if old.get(ALL_VARIABLES) == new.get(ALL_VARIABLES):
        return []
    has_names = any(name.startswith("$") for name in old)
    names = [name for name in _changed_keys(old, new) if has_names and name.startswith("$")]
    return names or ["the launcher's variables"]


def _changed_files(recorded: RecordedCode, snapshot: Snapshot, strict: bool) -> list[str] | None:
    """Return the files that differ between a record's code and a snapshot, or None if that cannot be told."""
    committed = snapshot.files_at(recorded.commit)
    only_tracked = recorded.is_ci_checkout and not strict
    if committed is None or recorded.edits is None or (recorded.untracked is None and not only_tracked):
        return None
    untracked = recorded.untracked or {}
    then = {**committed, **recorded.edits, **untracked}
    changed = []
    for name in sorted({name for name, _ in then.items() ^ snapshot.files.items()}):
        old_id = then.get(name, "")
        if old_id == snapshot.files.get(name, ""):
            continue  # it was deleted on both sides
        if snapshot.is_job_output(name, or_likely=not strict):
            continue
        was_tracked = bool(old_id) and name not in untracked
        is_tracked = name in snapshot.files and name not in snapshot.untracked
        if only_tracked and not (was_tracked or is_tracked):
            continue
        # Git may have stored the very same file under another id, as it does for CRLF and for LFS.
        was_read = name in untracked or name in recorded.edits
        if was_read and is_tracked and old_id == content_id(snapshot.root / name):
            continue
        changed.append(name)
    return changed


def _unlisted_code(recorded: RecordedCode, snapshot: Snapshot) -> str:
    if recorded.commit and snapshot.files_at(recorded.commit) is None:
        return f"the code (it ran at {recorded.commit[:10]}, which this clone lacks)"
    return "the code"
