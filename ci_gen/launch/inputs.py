"""Works out the inputs that a job would have now, and compares a result's with them."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from ci_gen.base import git
from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import content_id
from ci_gen.base.job_outputs import is_litter
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.launch.environment import EnvironmentProbe
from ci_gen.plan.case import job_texts
from ci_gen.plan.change_impact import ChangeImpact, ImpactReason, Tie
from ci_gen.plan.digests import rules_digest, settings_digests
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, apply_options, check_clusters
from ci_gen.plan.resolved import traits_of
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.results.ci_environment import CiEnvironment
from ci_gen.results.inputs import (
    ALL_VARIABLES,
    USED_VARIABLES,
    Differences,
    Inputs,
    PlannedInputs,
    RecordedCode,
    differences,
)
from ci_gen.results.names import LOCAL_RUN, run_id
from ci_gen.results.result import Criteria, Result

# These differ from one terminal or login to the next, and those below from one pipeline to the next.
_OF_THE_LOGIN = re.compile(
    r"(CI_GEN|SSH|XDG|DBUS|GPG|SYSTEMD|VSCODE|TMUX|TERM|ITERM)(_.*)?|_|PWD|OLDPWD|SHLVL|HOSTNAME|TMPDIR"
    r"|COLUMNS|LINES|STY|WINDOW(ID)?|DISPLAY|INVOCATION_ID|JOURNAL_STREAM|NO_COLOR|PYTEST_CURRENT_TEST"
)
_OF_THE_PIPELINE = re.compile(
    r"(CI|GITLAB|GITHUB|GH|GCL|FF|RUNNER|ACTIONS|FUNCTIONAL_TEST)(_.*)?"
    r"|ACT|TRIGGER_PAYLOAD|Image(OS|Version)|PARENT_PIPELINE_ID"
)
_MOST_LISTED = 2000  # uncommitted files that a record names; with more, it has only their digest
_EVERY_JOB: Tie = (ImpactReason.UNCLAIMED, "")


class InputPlanner:
    """Gives the inputs of a project's jobs for one snapshot. The work on its files is done once for all."""

    def __init__(self, resolver: Resolver, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self.resolver = resolver
        self.snapshot = snapshot
        self.probe = EnvironmentProbe(snapshot, env)
        self.is_in_ci = CiEnvironment.of(env).is_in_ci
        self._env = env
        self._lock = threading.RLock()  # the project's files are read once, and by one thread
        links = [name for name, file_id in snapshot.files.items() if file_id.startswith(git.LINK)]
        self.reach = ChangeImpact(resolver.project, resolver.cases, RunOptions(), links)

    def plan(self, spec: JobSpec) -> PlannedInputs:
        """Return the inputs that the job would have."""
        with self._lock:
            reaches, code_digest = self._code_of(spec)
            edits, untracked = self._uncommitted
        files = [path for one in spec.with_reference for path in one.definition_files]
        files += filter(None, [self.resolver.project.config.file])
        definitions = frozenset(map(self.reach.name, files))
        definitions_digest = self.snapshot.digest(name for name in definitions if name in self.snapshot.files)
        code = RecordedCode(
            code_digest, self.snapshot.commit, edits, untracked, self.is_in_ci, definitions_digest
        )
        return PlannedInputs(
            Inputs(code, settings_digests(spec), self._variables(spec)),
            self.snapshot,
            reaches,
            definitions,
            functools.partial(self.probe.look_again, spec),
        )

    def criteria(self, spec: JobSpec) -> Criteria:
        """Return what the job's values would be judged by."""
        golden_id = None
        if spec.golden_path:
            path = spec.golden_path.resolve()
            name = os.path.relpath(path, self.snapshot.root.resolve())
            golden_id = self.snapshot.files.get(name) or content_id(path)
        return Criteria(rules_digest(spec.case), golden_id)

    def rows_of(self, job_id: str) -> list[Job]:
        return self._rows.get(job_id, [])

    def spec_of(self, result: Result) -> JobSpec | None:
        """Return the result's job as it is defined now, under the options that it ran with.

        Gives None if no recipe has the job. Raises if its definition has a fault.
        """
        rows = self.rows_of(result.id)
        if not rows:
            return None
        row = next((row for row in rows if row.scope == result.scope), rows[0])
        options = RunOptions.from_arguments(result.options)
        check_clusters(self.resolver.project.config, options)
        return self.resolver.resolve(apply_options(row, options), options)

    def differences_from_now(self, result: Result) -> Differences | None:
        """Say how a result's inputs differ from those that the same command would have now.

        Gives None where that cannot be told: for a job that is gone, and some results of earlier releases.
        """
        try:
            spec = self.spec_of(result)
        except InputError as error:
            return Differences(settings=(f"the test ({error.problems[0].message})",))
        if spec is None:
            return None
        planned = self.plan(spec)
        recorded = result.job_inputs or self._inputs_of_old_result(result, spec, planned)
        if recorded is None:
            return None
        if recorded.code.is_ci_checkout and not (recorded.code.commit and self.snapshot.commit):
            return None  # without git, a runner's leftovers cannot be told from the code
        if result.environment.is_visible and not result.is_from_ci:
            recorded = replace(recorded, environment=result.environment)
        return differences(recorded, planned)

    def has_todays_variables(self, result: Result) -> bool:
        spec = self.spec_of(result) if result.job_inputs else None
        if spec is None or result.job_inputs is None:
            return False
        return result.job_inputs.variables.get(ALL_VARIABLES) == self._variables(spec)[ALL_VARIABLES]

    @functools.cached_property
    def is_dirty(self) -> bool:
        """Whether the snapshot has edits that its commit lacks. In CI, untracked files are the set-up's."""
        snapshot = self.snapshot
        if snapshot.commit is None:
            return False
        return bool(snapshot.edits) or (not self.is_in_ci and any(map(self._is_edit, snapshot.untracked)))

    @functools.cached_property
    def tracked_digest(self) -> str:
        return self.snapshot.digest(self.snapshot.files.keys() - self.snapshot.untracked)

    def _is_edit(self, untracked_name: str) -> bool:
        if is_litter(untracked_name) or self.snapshot.is_job_output(untracked_name, or_likely=True):
            return False
        return not (self.reach.is_golden(untracked_name) or self.reach.untested.matching(untracked_name))

    def _inputs_of_old_result(self, result: Result, spec: JobSpec, planned: PlannedInputs) -> Inputs | None:
        """Earlier releases noted only the commit, whether it was edited, and some of the settings."""
        if result.dirty or not result.commit or self.snapshot.files_at(result.commit) is None:
            return None
        now = traits_of(spec.job, spec.case, result.image)
        changed = [name for name in {**result.settings, **now} if result.settings.get(name) != now.get(name)]
        settings = dict(planned.inputs.settings)
        if result.settings:
            settings |= dict.fromkeys(changed, "other")
        return Inputs(RecordedCode("", result.commit, {}, {}, is_ci_checkout=True), settings)

    def _code_of(self, spec: JobSpec) -> tuple[Callable[[str], bool], str]:
        """Return a test of whether a file reaches the job, and a digest of all files that do."""
        ties: set[Tie] = set()
        for one in spec.with_reference:
            ties |= self.reach.job_ties(one.job, one.options)
        # A model config that a script reads counts by its settings, so that a new rule needs no run.
        configs = {
            self.reach.name(one.config_read_by_script)
            for one in spec.with_reference
            if one.config_read_by_script
        }

        def reaches(name: str) -> bool:
            with self._lock:
                return name not in configs and not ties.isdisjoint(self._ties_of(name))

        common_digest, by_tie = self._index
        own = {name for tie in ties for name in by_tie.get(tie, ())} - configs
        return reaches, short_hash(common_digest + self.snapshot.digest(own), 32)

    def _ties_of(self, name: str) -> frozenset[Tie]:
        if self.reach.is_golden(name):
            return frozenset()
        is_tracked = name in self.snapshot.files and name not in self.snapshot.untracked
        if is_litter(name) and not is_tracked:
            return frozenset({(ImpactReason.NAMED, name)})
        return self.reach.file_ties(name)

    @functools.cached_property
    def _index(self) -> tuple[str, dict[Tie, list[str]]]:
        """A digest of the files that reach every job, and the other files by their ties."""
        common = []
        by_tie: dict[Tie, list[str]] = {}
        for name in self.snapshot.files:
            ties = self._ties_of(name)
            if _EVERY_JOB in ties:
                common.append(name)
                continue
            for tie in ties:
                by_tie.setdefault(tie, []).append(name)
        return self.snapshot.digest(common), by_tie

    @functools.cached_property
    def _uncommitted(self) -> tuple[Mapping[str, str] | None, Mapping[str, str] | None]:
        snapshot = self.snapshot
        untracked = {name: snapshot.files[name] for name in sorted(snapshot.untracked)}
        return (
            snapshot.edits if len(snapshot.edits) <= _MOST_LISTED else None,
            untracked if len(untracked) <= _MOST_LISTED else None,
        )

    @functools.cached_property
    def _rows(self) -> dict[str, list[Job]]:
        rows: dict[str, list[Job]] = {}
        for job in self.resolver.project.jobs:
            rows.setdefault(job.id, []).append(job)
        return rows

    def _variables(self, spec: JobSpec) -> dict[str, str]:
        """Return digests of the launcher's variables, which a workload inherits."""
        env = self._env
        texts = [text for one in spec.with_reference for text in job_texts(one.job, one.case)]
        text = f"{texts} {spec.env} {spec.cluster.settings}"
        named = set(re.findall(r"\$\{?(\w+)", text)) - {"HOSTNAME", "PWD"}
        if spec.cluster.traits.is_this_machine and not spec.image:
            named.add("CI_JOB_IMAGE")  # the job runs in the runner's own image
        # The checkout's own path differs from one runner to the next.
        checkout = env.get("CI_PROJECT_DIR") or env.get("GITHUB_WORKSPACE") or str(self.snapshot.root)
        counted = (named & env.keys()) | lasting_variables(env).keys()
        values = {
            name: env[name].replace(checkout, "") for name in sorted(counted) if name not in spec.secrets
        }
        digests = {
            f"${name}": short_hash(value, 4) for name, value in values.items()
        }  # too short to guess from
        used = {name: value for name, value in values.items() if name in named and not name.endswith("PATH")}
        return digests | {
            ALL_VARIABLES: short_hash(repr(values), 32),
            USED_VARIABLES: short_hash(repr(used), 32),
        }


def lasting_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that stay the same from one terminal, or one pipeline, to the next."""
    patterns = (_OF_THE_LOGIN,) if run_id(env) == LOCAL_RUN else (_OF_THE_LOGIN, _OF_THE_PIPELINE)
    return {name: value for name, value in env.items() if not any(one.fullmatch(name) for one in patterns)}
