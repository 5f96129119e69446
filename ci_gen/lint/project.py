"""Lints a project: its recipes, its test cases and their goldens."""

from __future__ import annotations

import datetime
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position, Problem, shown, suggest
from ci_gen.base.listing import CodeLocation
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.yamlfile import position_of
from ci_gen.launch.resolve import resolve_jobs
from ci_gen.lint.codes import LintCode, LintFinding, as_findings
from ci_gen.lint.goldens import REFRESH_HINT, GoldenUser, golden_findings
from ci_gen.lint.model_configs import model_config_findings
from ci_gen.lint.ranks import ranks_problem
from ci_gen.pipelines.settings import gitlab_settings
from ci_gen.plan import megatron
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, find_golden, is_golden_name
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of, cluster_with_overrides
from ci_gen.plan.project import Project, read_project
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.same_as import reference_of


def lint(config: Config, today: datetime.date) -> list[LintFinding]:
    """Return each of the project's findings once, sorted by kind and then by position."""
    problems: list[Problem] = []
    project = read_project(config, problems)
    findings = as_findings(LintCode.INVALID_FILE, problems)
    findings += as_findings(LintCode.STRAY_COMMA, project.warnings)
    findings += _Linter(project, today, has_all_rows=not problems).findings()
    return sorted(dict.fromkeys(findings), key=_report_order)


def _report_order(finding: LintFinding) -> tuple[int, Position]:
    return finding.code.rank, finding.problem.position or Position("")


class _Linter:
    """Checks each row, noting the files that it uses, and then checks the files."""

    def __init__(self, project: Project, today: datetime.date, has_all_rows: bool) -> None:
        self._project = project
        self._config = project.config
        self._today = today
        # If a recipe could not be read, whatever only its rows use would wrongly seem unused.
        self._has_all_rows = has_all_rows
        self._resolver = Resolver(project)
        self._cases = self._resolver.cases

        self._is_read_by_script: dict[Path, bool] = {}  # for each model config that a row uses
        self._golden_users: dict[Path, list[GoldenUser]] = {}
        self._cluster_goldens: set[Path] = set()  # those that a script would read on some cluster
        self._tried_launches: set[object] = set()

    def findings(self) -> Iterator[LintFinding]:
        """Yield all findings. Some may come more than once."""
        yield from self._gitlab_findings()
        for job in self._project.jobs:
            yield from self._row_findings(job)
            yield from self._test_case_findings(job)

        yield from self._unused_environment_findings()
        for root in self._config.test_cases:
            for folder, _, file_names in os.walk(root):
                yield from self._folder_findings(Path(folder), sorted(file_names))
        yield from self._ignored_file_findings()

    def _gitlab_findings(self) -> Iterator[LintFinding]:
        """Yield the problems with the `gitlab` section, unless they may come from rows that are missing."""
        try:
            gitlab_settings(self._project)
        except InputError as error:
            if self._has_all_rows:
                yield from as_findings(LintCode.INVALID_FILE, error.problems)

    def _row_findings(self, job: Job) -> Iterator[LintFinding]:
        """Yield a finding if the row cannot run, its quarantine has ended, or its build recipe is unknown."""
        if job.fault:
            if job.platform.name in self._config.platforms:
                yield LintFinding(LintCode.INVALID_FILE, job.fault)
            else:
                yield LintFinding(LintCode.UNKNOWN_PLATFORM, job.fault)

        quarantine = job.block.quarantine
        if quarantine and quarantine.until and quarantine.until < self._today:
            message = f"the quarantine ended on {quarantine.until}: {quarantine.reason}"
            hint = "Fix the test and remove 'quarantine', or set a later day."
            problem = Problem(message, hint, position_of(quarantine.reason))
            yield LintFinding(LintCode.EXPIRED_QUARANTINE, problem)

        if job.recipe.build:
            build = job.placeholders()["build"]
            if build not in self._project.images:
                hint = f"{suggest(build, self._project.images)} A build recipe has 'type: build'."
                problem = Problem(f"no build recipe is named '{build}'", hint, position_of(job.recipe.build))
                yield LintFinding(LintCode.UNKNOWN_BUILD, problem)

    def _test_case_findings(self, job: Job) -> Iterator[LintFinding]:
        """Yield the findings of the row's test case, and note its model config and its golden as used."""
        model_config = self._cases.model_config_path(job)
        case = None
        try:
            case = self._cases.of(job)
            case.check_metrics()
            yield from as_findings(LintCode.DOUBTFUL_COMMAND, case.warnings)
            self._check_reference_and_cluster_options(job, case)
        except InputError as error:
            code = LintCode.INVALID_FILE if model_config else LintCode.MISSING_TEST_CASE
            yield from as_findings(code, error.problems)
        else:
            yield from self._launch_findings(job, case)
        if model_config is None:
            return

        self._is_read_by_script[model_config] = job.recipe.script is not None
        if case:
            problem = ranks_problem(job, case)
            if problem:
                yield LintFinding(LintCode.TOO_FEW_RANKS, problem)
        yield from self._missing_golden_findings(job, case, model_config.parent)

    def _check_reference_and_cluster_options(self, job: Job, case: Case) -> None:
        """Raise if the test's SAME_AS names no usable job, or its CLUSTER_OPTIONS do not suit its cluster."""
        if not job.skip:
            reference_of(job, self._project, self._cases)
        cluster = cluster_of(job, self._config, RunOptions())
        cluster_with_overrides(cluster, case.cluster_options, RunOptions())

    def _launch_findings(self, job: Job, case: Case) -> Iterator[LintFinding]:
        """Yield the problems for which a launch would refuse the job."""
        if job.skip or job.fault:
            return
        # Rows that are alike in all this would be refused for the same reason, so only one is tried.
        launch_key = (
            id(job.recipe),
            job.platform.name,
            job.environment,
            job.nodes,
            case.kind,
            str(case.cluster_options),
        )
        if launch_key in self._tried_launches:
            return
        self._tried_launches.add(launch_key)

        options = RunOptions(run_name="lint", wandb_experiment="lint")  # A release test needs them.
        root = self._config.root
        try:
            resolve_jobs([(job, options)], self._resolver, Snapshot(CodeLocation(root, None, root)))
        except InputError as error:
            for problem in error.problems:
                position = problem.position or job.source
                yield LintFinding(LintCode.CANNOT_LAUNCH, replace(problem, position=position))

    def _missing_golden_findings(self, job: Job, case: Case | None, folder: Path) -> Iterator[LintFinding]:
        """Note the goldens that the row uses, and yield a finding if it needs one and has none."""
        glob_for_all_clusters = megatron.golden_name(job, None)
        if glob_for_all_clusters:
            self._cluster_goldens.update(folder.glob(glob_for_all_clusters))

        golden = find_golden(job, folder, self._config.clusters[job.platform.cluster])
        if golden:
            self._golden_users.setdefault(golden, []).append(GoldenUser(job, case))
        elif case and case.needs_golden and not job.skip and not job.fault:
            problem = Problem(f"{job.id} has no golden, so it will fail", REFRESH_HINT, Position.of(folder))
            yield LintFinding(LintCode.MISSING_GOLDEN, problem)

    def _unused_environment_findings(self) -> Iterator[LintFinding]:
        if not self._has_all_rows:
            return
        used = {job.environment for job in self._project.jobs}
        for name in self._config.environments:
            if name not in used:
                message = f"no row uses the environment '{name}'"
                problem = Problem(message, suggest(name, used), position_of(name))
                yield LintFinding(LintCode.UNUSED_ENVIRONMENT, problem)

    def _folder_findings(self, folder: Path, file_names: list[str]) -> Iterator[LintFinding]:
        """Yield the findings of the model config and the goldens in one folder below test_cases/."""
        unused_hint = "Add a row, or delete it."
        model_config_names = [name for name in MODEL_CONFIG_NAMES if name in file_names]
        if model_config_names:
            path = folder / model_config_names[0]
            # If no row uses it, it gets the more lenient check, which allows a script's own keys.
            read_by_script = self._is_read_by_script.get(path, True)
            yield from model_config_findings(path, self._cases, read_by_script)
            if self._has_all_rows and path not in self._is_read_by_script:
                problem = Problem("no row uses this test case", unused_hint, Position.of(folder))
                yield LintFinding(LintCode.UNUSED_TEST_CASE, problem)

        for name in file_names:
            if not is_golden_name(name):
                continue
            golden = folder / name
            users = self._golden_users.get(golden, [])
            yield from golden_findings(golden, users)
            if self._has_all_rows and not users and golden not in self._cluster_goldens:
                problem = Problem("no row uses this golden", unused_hint, Position.of(golden))
                yield LintFinding(LintCode.UNUSED_GOLDEN, problem)

    def _ignored_file_findings(self) -> Iterator[LintFinding]:
        """Yield a finding for each file that ci-gen needs and git ignores, since a CI job will lack it."""
        needed = set(self._golden_users)
        if self._config.file:
            needed.add(self._config.file)
        for job in self._project.jobs:
            needed.update(job.recipe.files)
        for model_config in self._cases.loaded_model_configs():
            needed.update(model_config.files)

        for path, rule in git.ignoring_rules(self._config.root, sorted(needed)).items():
            message = f"git ignores this file ({rule}), so a CI job will not have it"
            hint = f"Add it all the same: git add -f {shlex.quote(shown(path))}"
            position = Position.of(Path(os.path.normpath(path)))
            yield LintFinding(LintCode.IGNORED_FILE, Problem(message, hint, position))
