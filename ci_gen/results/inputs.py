"""The inputs that decide what a job measures, and how a recorded run's inputs differ from today's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ci_gen.base.file_ids import content_id
from ci_gen.base.records import to_json
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import list_some, short_hash
from ci_gen.results.environment import Environment, environment_changes

# Keys of `Inputs.variables`, for one digest of all variables and one of those that the job's settings name.
# The key of a single variable is its name after a "$".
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
    # These two are as in Snapshot, or None if there were too many to list.
    edits: Mapping[str, str] | None = None
    untracked: Mapping[str, str] | None = None
    # In a CI checkout, the untracked files come from the runner's set-up, and no other checkout has them.
    is_ci_checkout: bool = False
    definitions: str = ""  # a digest of the recipe and the configs, which count only through the settings


@dataclass(frozen=True)
class Inputs:
    """Everything that decides what a job measures.

    The three mappings hold digests, each under the name by which a message refers to that input.
    """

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
    # Returns the present state of a recorded environment, or None where it cannot be seen from here.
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
        """Whether the code or the settings differ, and not just the environment."""
        return bool(self.files or self.settings)

    def __str__(self) -> str:
        parts = list(self.settings)
        if self.files:
            parts.append(f"the code ({list_some(self.files, 5)})")
        parts.extend(self.environment)
        return list_some(parts, 6)


def differences(recorded: Inputs, planned: PlannedInputs, *, strict: bool = False) -> Differences:
    """Return how a record's inputs differ from what the job would get now.

    `strict` is for taking an old run in place of a new one. Then the launcher's variables count too,
    and so does every file that is not certain to be a job's output.
    """
    current = planned.inputs
    settings = _changed_keys(recorded.settings, current.settings)
    if strict:
        settings += _changed_keys(recorded.other_files, current.other_files)
        settings += _changed_variables(recorded.variables, current.variables)

    files: list[str] = []
    is_same_code = recorded.code.digest == current.code.digest
    if settings or not is_same_code:
        changed = _changed_files(recorded.code, planned.snapshot, strict)
        if changed is None and not is_same_code:
            settings.append(_describe_unknown_code_change(recorded.code, planned.snapshot))
        for name in changed or ():
            # A definition counts through the settings that result, so a new rule or comment is no change.
            if planned.reaches(name) or (settings and name in planned.definitions):
                files.append(name)

    environment = _changed_environment(recorded.environment, planned)
    is_local_run = bool(recorded.variables) and not recorded.code.is_ci_checkout
    has_other_variables = recorded.variables.get(USED_VARIABLES) != current.variables.get(USED_VARIABLES)
    if is_local_run and has_other_variables and not strict:
        environment.append("a variable that its command uses")
    return Differences(tuple(files), tuple(settings), tuple(environment))


def _changed_environment(recorded: Environment | None, planned: PlannedInputs) -> list[str]:
    """Describe what has changed in a recorded environment, as far as that can be seen from this machine."""
    if recorded is None:
        return []
    current = planned.observe(recorded)
    if current:
        return environment_changes(recorded, current)
    if recorded.is_visible:
        return ["its Python or its image, which is gone"]
    return []


def _changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the keys that were added or removed, or have another value."""
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]


def _changed_variables(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Name the variables that changed, or all of them together if the record has no single digests."""
    if old.get(ALL_VARIABLES) == new.get(ALL_VARIABLES):
        return []
    has_single_digests = any(name.startswith("$") for name in old)
    if has_single_digests:
        names = [name for name in _changed_keys(old, new) if name.startswith("$")]
        if names:
            return names
    return ["the launcher's variables"]


def _changed_files(recorded: RecordedCode, snapshot: Snapshot, strict: bool) -> list[str] | None:
    """Return the files that differ between a record's code and a snapshot, or None if that cannot be told."""
    committed = snapshot.files_at(recorded.commit)
    only_tracked = recorded.is_ci_checkout and not strict
    if committed is None or recorded.edits is None:
        return None
    if recorded.untracked is None and not only_tracked:
        return None

    untracked = recorded.untracked or {}
    old_files = {**committed, **recorded.edits, **untracked}
    differing_names = {name for name, _ in old_files.items() ^ snapshot.files.items()}
    changed = []
    for name in sorted(differing_names):
        old_id = old_files.get(name, "")
        if old_id == snapshot.files.get(name, ""):
            continue  # It was deleted on both sides.
        if snapshot.is_job_output(name, or_likely=not strict):
            continue
        was_tracked = bool(old_id) and name not in untracked
        is_tracked = name in snapshot.files and name not in snapshot.untracked
        if only_tracked and not was_tracked and not is_tracked:
            continue
        # Git may have stored the very same file under another id, as it does for CRLF and for LFS.
        was_hashed_from_disk = name in untracked or name in recorded.edits
        if was_hashed_from_disk and is_tracked and old_id == content_id(snapshot.root / name):
            continue
        changed.append(name)
    return changed


def _describe_unknown_code_change(recorded: RecordedCode, snapshot: Snapshot) -> str:
    """Return the words for a change in the code whose files cannot be listed."""
    if recorded.commit and snapshot.files_at(recorded.commit) is None:
        return f"the code (it ran at {recorded.commit[:10]}, which this clone lacks)"
    return "the code"
