"""Works out the inputs that a job would have now, and compares a result's inputs with them.

A job's inputs are what decides its values: the files that can reach it, its settings, and the variables
that it inherits. The digests here are stored in records, so changing one makes old records out of date.
"""

from __future__ import annotations

import functools
import logging
import os
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import content_id
from ci_gen.base.job_outputs import is_log_or_editor_file
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.launch.environment import EnvironmentInspector
from ci_gen.plan.case import job_texts
from ci_gen.plan.change_impact import ChangeImpact, ImpactReason, Tie
from ci_gen.plan.digests import rules_digest, settings_digests
from ci_gen.plan.job import Job
from ci_gen.plan.job_settings import traits_of
from ci_gen.plan.options import RunOptions, apply_options, check_clusters
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.spec import JobSpec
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

logger = logging.getLogger(__name__)

# These variables differ from one terminal or login to the next.
_LOGIN_VARIABLE = re.compile(
    r"(CI_GEN|SSH|XDG|DBUS|GPG|SYSTEMD|VSCODE|TMUX|TERM|ITERM)(_.*)?|_|PWD|OLDPWD|SHLVL|HOSTNAME|TMPDIR"
    r"|COLUMNS|LINES|STY|WINDOW(ID)?|DISPLAY|INVOCATION_ID|JOURNAL_STREAM|NO_COLOR|PYTEST_CURRENT_TEST"
)
# These differ from one pipeline to the next.
_PIPELINE_VARIABLE = re.compile(
    r"(CI|GITLAB|GITHUB|GH|GCL|FF|RUNNER|ACTIONS|FUNCTIONAL_TEST)(_.*)?"
    r"|ACT|TRIGGER_PAYLOAD|Image(OS|Version)|PARENT_PIPELINE_ID"
)
_VARIABLE_USE = re.compile(r"\$\{?(\w+)")
_MAX_LISTED_FILES = 2000  # uncommitted files that a record names; with more, it has only their digest
_TIE_TO_EVERY_JOB: Tie = (ImpactReason.UNCLAIMED, "")


@dataclass(frozen=True)
class _FileIndex:
    """The files of a snapshot, sorted by the jobs that they reach."""

    common_digest: str  # of the files that reach every job
    files_by_tie: Mapping[Tie, list[str]]  # all others


class InputPlanner:
    """Works out the inputs of a project's jobs for one snapshot, whose files it sorts once for all jobs.

    A file reaches a job, and so is one of its inputs, if the two have a tie in common. See `ChangeImpact`.
    """

    def __init__(self, resolver: Resolver, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self.resolver = resolver
        self.snapshot = snapshot
        self.inspector = EnvironmentInspector(snapshot, env)
        self.is_in_ci = CiEnvironment.of(env).is_in_ci
        links = [name for name, file_id in snapshot.files.items() if file_id.startswith(git.LINK)]
        self.impact = ChangeImpact(resolver.project, resolver.cases, RunOptions(), links)
        self._env = dict(env)
        # Jobs that name the same variables and have the same secrets share their digests.
        self._digests_by_names: dict[tuple[frozenset[str], frozenset[str]], dict[str, str]] = {}
        self._lock = threading.RLock()  # so that the project's files are read once, and by one thread

    # The inputs that a job would have now

    def plan(self, spec: JobSpec) -> PlannedInputs:
        """Return the inputs that the job would have."""
        with self._lock:
            job_ties = self._ties_of_job(spec)
            # A model config that a script reads counts by its settings, so that a new rule needs no run.
            script_configs = self._configs_read_by_scripts(spec)
            code_digest = self._code_digest(job_ties, script_configs)

        def reaches_job(name: str) -> bool:
            if name in script_configs:
                return False
            with self._lock:
                return not job_ties.isdisjoint(self._ties_of_file(name))

        snapshot = self.snapshot
        definitions = self._definition_names(spec)
        code = RecordedCode(
            digest=code_digest,
            commit=snapshot.commit,
            edits=_unless_too_many(snapshot.edits),
            untracked=_unless_too_many(self._untracked_ids),
            is_ci_checkout=self.is_in_ci,
            definitions=snapshot.digest(name for name in definitions if name in snapshot.files),
        )
        inputs = Inputs(code, settings_digests(spec), self._variable_digests(spec))
        inspect_environment = functools.partial(self.inspector.inspect_now, spec)
        return PlannedInputs(inputs, snapshot, reaches_job, definitions, inspect_environment)

    def criteria(self, spec: JobSpec) -> Criteria:
        """Return what the job's values would be judged by: digests of its rules and of its golden."""
        golden_id = None
        if spec.golden_path:
            path = spec.golden_path.resolve()
            name = os.path.relpath(path, self.snapshot.root.resolve())
            golden_id = self.snapshot.files.get(name) or content_id(path)
        return Criteria(rules_digest(spec.case), golden_id)

    def _ties_of_job(self, spec: JobSpec) -> set[Tie]:
        ties: set[Tie] = set()
        for submitted in spec.with_reference:
            ties |= self.impact.job_ties(submitted.job, submitted.options)
        return ties

    def _ties_of_file(self, name: str) -> frozenset[Tie]:
        """Return a file's ties. A golden has none, and a stray log reaches only a job that names it."""
        if self.impact.is_golden(name):
            return frozenset()
        is_tracked = name in self.snapshot.files and name not in self.snapshot.untracked
        if is_log_or_editor_file(name) and not is_tracked:
            return frozenset({(ImpactReason.NAMED, name)})
        return self.impact.file_ties(name)

    def _configs_read_by_scripts(self, spec: JobSpec) -> set[str]:
        names = set()
        for submitted in spec.with_reference:
            if submitted.config_read_by_script:
                names.add(self.impact.name(submitted.config_read_by_script))
        return names

    def _definition_names(self, spec: JobSpec) -> frozenset[str]:
        """Return the files that the job's settings come from: recipes, model configs and ci-gen.yaml."""
        paths: list[Path] = []
        for submitted in spec.with_reference:
            paths.extend(submitted.definition_files)
        config_file = self.resolver.project.config.file
        if config_file:
            paths.append(config_file)
        return frozenset(self.impact.name(path) for path in paths)

    def _code_digest(self, job_ties: set[Tie], excluded: set[str]) -> str:
        """Return a digest of all files that reach a job with these ties."""
        index = self._file_index
        tied_files: set[str] = set()
        for tie in job_ties:
            tied_files.update(index.files_by_tie.get(tie, ()))
        tied_digest = self.snapshot.digest(tied_files - excluded)
        return short_hash(index.common_digest + tied_digest, 32)

    @functools.cached_property
    def _file_index(self) -> _FileIndex:
        common_files = []
        files_by_tie: dict[Tie, list[str]] = {}
        for name in self.snapshot.files:
            ties = self._ties_of_file(name)
            if _TIE_TO_EVERY_JOB in ties:
                common_files.append(name)
                continue
            for tie in ties:
                files_by_tie.setdefault(tie, []).append(name)
        return _FileIndex(self.snapshot.digest(common_files), files_by_tie)

    @functools.cached_property
    def _untracked_ids(self) -> dict[str, str]:
        return {name: self.snapshot.files[name] for name in sorted(self.snapshot.untracked)}

    def _variable_digests(self, spec: JobSpec) -> dict[str, str]:
        """Return digests of the launcher's variables, which a workload inherits.

        There is one for each variable, one of them all, and one of those that the job's settings name.
        """
        named = frozenset(_variables_named_by(spec) & self._env.keys())
        secrets = frozenset(spec.secrets)
        if (named, secrets) not in self._digests_by_names:
            self._digests_by_names[named, secrets] = self._digest_variables(named, secrets)
        return self._digests_by_names[named, secrets]

    def _digest_variables(self, named: frozenset[str], secrets: frozenset[str]) -> dict[str, str]:
        env = self._env
        counted = named | _stable_variable_names(env)
        # The checkout's own path differs from one runner to the next, so it is taken out of each value.
        checkout = env.get("CI_PROJECT_DIR") or env.get("GITHUB_WORKSPACE") or str(self.snapshot.root)

        digests = {}
        all_values = {}
        used_values = {}
        for name in sorted(counted - secrets):
            value = env[name].replace(checkout, "")
            digests[f"${name}"] = short_hash(value, 4)  # too short to guess the value from
            all_values[name] = value
            if name in named and not name.endswith("PATH"):
                used_values[name] = value
        digests[ALL_VARIABLES] = short_hash(repr(all_values), 32)
        digests[USED_VARIABLES] = short_hash(repr(used_values), 32)
        return digests

    # Comparing a result with them

    def rows_of(self, job_id: str) -> list[Job]:
        """Return the rows, one for each scope, that the project's recipes have for this job."""
        return self._rows_by_id.get(job_id, [])

    @functools.cached_property
    def _rows_by_id(self) -> dict[str, list[Job]]:
        rows: dict[str, list[Job]] = {}
        for job in self.resolver.project.jobs:
            rows.setdefault(job.id, []).append(job)
        return rows

    def spec_of(self, result: Result) -> JobSpec | None:
        """Return the result's job as it is defined now, under the options that it ran with.

        Return None if no recipe has the job. Raise InputError if its definition has a fault.
        """
        rows = self.rows_of(result.id)
        if not rows:
            return None
        rows_in_scope = [row for row in rows if row.scope == result.scope]
        row = (rows_in_scope or rows)[0]
        options = RunOptions.from_arguments(result.options)
        check_clusters(self.resolver.project.config, options)
        return self.resolver.resolve(apply_options(row, options), options)

    def differences_from_now(self, result: Result) -> Differences | None:
        """Return how a result's inputs differ from those that the same command would have now.

        Return None where that cannot be told, as for a job that is gone or some results of earlier releases.
        """
        try:
            spec = self.spec_of(result)
        except InputError as error:
            return Differences(settings=(f"the test ({error.problems[0].message})",))
        if spec is None:
            logger.debug("%s: inputs not compared, since no recipe has the job", result.id)
            return None

        planned = self.plan(spec)
        recorded = result.job_inputs or self._inputs_of_old_result(result, spec, planned)
        if recorded is None:
            logger.debug("%s: inputs not compared, since the result does not record them", result.id)
            return None
        has_commits = recorded.code.commit and self.snapshot.commit
        if recorded.code.is_ci_checkout and not has_commits:
            # Without git, a runner's leftovers cannot be told from the code.
            logger.debug("%s: inputs not compared, since a checkout has no commit", result.id)
            return None

        if result.environment.is_visible and not result.is_from_ci:
            recorded = replace(recorded, environment=result.environment)
        return differences(recorded, planned)

    def _inputs_of_old_result(self, result: Result, spec: JobSpec, planned: PlannedInputs) -> Inputs | None:
        """Reconstruct the inputs of a result from an earlier release, or return None if that cannot be done.

        Such a result has only the commit, whether it was edited, and some of the settings.
        """
        if result.dirty or not result.commit:
            return None
        if self.snapshot.files_at(result.commit) is None:
            return None

        settings = dict(planned.inputs.settings)
        old_traits = result.settings
        new_traits = traits_of(spec.job, spec.case, result.image)
        if old_traits:
            for name in {**old_traits, **new_traits}:
                if old_traits.get(name) != new_traits.get(name):
                    settings[name] = "other"  # differs from any digest
        code = RecordedCode(digest="", commit=result.commit, edits={}, untracked={}, is_ci_checkout=True)
        return Inputs(code, settings)

    def has_todays_variables(self, result: Result) -> bool:
        """Return whether the result's job inherited the same variables as it would now."""
        if result.job_inputs is None:
            return False
        spec = self.spec_of(result)
        if spec is None:
            return False
        recorded = result.job_inputs.variables.get(ALL_VARIABLES)
        return recorded == self._variable_digests(spec)[ALL_VARIABLES]

    # The snapshot as a whole

    @functools.cached_property
    def is_dirty(self) -> bool:
        """Whether the snapshot has edits that its commit lacks."""
        snapshot = self.snapshot
        if snapshot.commit is None:
            return False
        if snapshot.edits:
            return True
        if self.is_in_ci:
            return False  # There, untracked files were left by the runner's set-up.
        return any(self._counts_as_edit(name) for name in snapshot.untracked)

    def _counts_as_edit(self, untracked_name: str) -> bool:
        """Return whether an untracked file is code, and not a log, an output, a golden or untested."""
        if is_log_or_editor_file(untracked_name):
            return False
        if self.snapshot.is_job_output(untracked_name, or_likely=True):
            return False
        if self.impact.is_golden(untracked_name):
            return False
        return not self.impact.untested.matching(untracked_name)

    @functools.cached_property
    def tracked_digest(self) -> str:
        """A digest of all files in the snapshot that git tracks."""
        return self.snapshot.digest(self.snapshot.files.keys() - self.snapshot.untracked)


def _unless_too_many(file_ids: Mapping[str, str]) -> Mapping[str, str] | None:
    """Return the files, or None if there are too many for a record to list."""
    if len(file_ids) > _MAX_LISTED_FILES:
        return None
    return file_ids


def _variables_named_by(spec: JobSpec) -> set[str]:
    """Return the variables that the job's commands and settings use, as $NAME or ${NAME}."""
    texts: list[str] = []
    for submitted in spec.with_reference:
        texts.extend(job_texts(submitted.job, submitted.case))
    names = set(_VARIABLE_USE.findall(f"{texts} {spec.env} {spec.cluster.settings}"))
    names -= {"HOSTNAME", "PWD"}
    if spec.cluster.traits.is_this_machine and not spec.image:
        names.add("CI_JOB_IMAGE")  # The job runs in the runner's own image.
    return names


def _stable_variable_names(env: Mapping[str, str]) -> set[str]:
    """Return the variables that stay the same from one terminal, or one pipeline, to the next."""
    names = {name for name in env if not _LOGIN_VARIABLE.fullmatch(name)}
    if run_id(env) == LOCAL_RUN:
        return names
    return {name for name in names if not _PIPELINE_VARIABLE.fullmatch(name)}
