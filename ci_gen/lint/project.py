"""Checks a whole project: its recipes, its test cases and their goldens."""

from __future__ import annotations

import datetime
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem, suggest
from ci_gen.base.listing import CodeLocation
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.launch.resolve import resolve_jobs
from ci_gen.lint.codes import LintCode, LintFinding
from ci_gen.lint.goldens import golden_findings
from ci_gen.lint.ignored import ignored_file_problems
from ci_gen.lint.ranks import ranks_problem
from ci_gen.pipelines.settings import gitlab_settings
from ci_gen.plan import megatron
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, find_golden, is_golden_name
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.layers import section
from ci_gen.plan.model_config import ModelConfig
from ci_gen.plan.options import RunOptions, cluster_of, with_overrides
from ci_gen.plan.project import Project, read_project
from ci_gen.plan.same_as import reference_of
from ci_gen.plan.spec import Resolver


def lint(config: Config, today: datetime.date) -> list[LintFinding]:
    problems: list[Problem] = []
    project = read_project(config, problems)
    resolver = Resolver(project)
    cases = resolver.cases
    findings = [*_all(LintCode.INVALID_FILE, problems), *_all(LintCode.STRAY_COMMA, project.warnings)]
    try:
        gitlab_settings(project)
    except InputError as error:
        findings += _all(LintCode.INVALID_FILE, error.problems if not problems else ())
    used_configs: dict[Path, bool] = {}  # whether a script reads it
    users: dict[Path, list[tuple[Job, Case | None]]] = {}
    of_clusters: set[Path] = set()  # the goldens that a script would read on some cluster
    rehearsed: set[object] = set()
    for job in project.jobs:
        findings += _row_findings(job, project, today)
        path = cases.model_config_path(job)
        case = None
        try:
            case = cases.of(job)
            case.check_metrics()
            findings += _all(LintCode.DOUBTFUL_COMMAND, case.warnings)
            if not job.skip:
                reference_of(job, project, cases)
            with_overrides(cluster_of(job, config, RunOptions()), case.cluster_options, RunOptions())
        except InputError as error:
            findings += _all(LintCode.INVALID_FILE if path else LintCode.MISSING_TEST_CASE, error.problems)
        else:
            # Rows that are alike in all this would meet the same refusal.
            alike = (
                id(job.recipe),
                job.platform.name,
                job.environment,
                job.nodes,
                case.kind,
                str(case.cluster_options),
            )
            if alike not in rehearsed and not (job.skip or job.fault):
                rehearsed.add(alike)
                findings += _launch_findings(job, resolver)
        if path:
            used_configs[path] = job.recipe.script is not None
            of_clusters.update(path.parent.glob(named) if (named := megatron.golden_name(job, None)) else ())
            if case and (misfit := ranks_problem(job, case)):
                findings.append(LintFinding(LintCode.TOO_FEW_RANKS, misfit))
            if golden := find_golden(job, path.parent, config.clusters[job.platform.cluster]):
                users.setdefault(golden, []).append((job, case))
            elif case and case.needs_golden and not (job.skip or job.fault):
                findings.append(_no_golden(job, path))
    # With a recipe unread, its test cases would only seem unused.
    is_whole = not problems
    environments = {job.environment for job in project.jobs}
    for name in (name for name in config.environments if is_whole and name not in environments):
        problem = Problem(
            f"no row uses the environment '{name}'", suggest(name, environments), position_of(name)
        )
        findings.append(LintFinding(LintCode.UNUSED_ENVIRONMENT, problem))
    for folder, names in _case_folders(config):
        path = next((folder / name for name in MODEL_CONFIG_NAMES if name in names), None)
        if path:
            findings += _config_findings(path, cases, used_configs.get(path, True))
        if path and is_whole and path not in used_configs:
            problem = Problem("no row uses this test case", "Add a row, or delete it.", Position.of(folder))
            findings.append(LintFinding(LintCode.UNUSED_TEST_CASE, problem))
        for golden in (folder / name for name in names if is_golden_name(name)):
            findings += golden_findings(golden, users.get(golden, ()))
            if is_whole and golden not in users and golden not in of_clusters:
                problem = Problem("no row uses this golden", "Add a row, or delete it.", Position.of(golden))
                findings.append(LintFinding(LintCode.UNUSED_GOLDEN, problem))
    needed = [
        *filter(None, [config.file]),
        *users,
        *(path for job in project.jobs for path in job.recipe.files),
    ]
    for model_config in cases.loaded.values():
        needed += model_config.files if isinstance(model_config, ModelConfig) else ()
    findings += _all(LintCode.IGNORED_FILE, ignored_file_problems(config.root, needed))
    order = list(LintCode)
    return sorted(
        dict.fromkeys(findings), key=lambda f: (order.index(f.code), f.problem.position or Position(""))
    )


def _all(code: LintCode, problems: Iterable[Problem]) -> list[LintFinding]:
    return [LintFinding(code, problem) for problem in problems]


def _case_folders(config: Config) -> Iterator[tuple[Path, list[str]]]:
    for root in config.test_cases:
        for folder, _, names in os.walk(root):
            yield Path(folder), sorted(names)


def _row_findings(job: Job, project: Project, today: datetime.date) -> Iterator[LintFinding]:
    if job.fault:
        is_known = job.platform.name in project.config.platforms
        yield LintFinding(LintCode.INVALID_FILE if is_known else LintCode.UNKNOWN_PLATFORM, job.fault)
    quarantine = job.block.quarantine
    if quarantine and quarantine.until and quarantine.until < today:
        message = f"the quarantine ended on {quarantine.until}: {quarantine.reason}"
        hint = "Mend the test and remove 'quarantine', or set a later day."
        yield LintFinding(LintCode.EXPIRED_QUARANTINE, Problem(message, hint, position_of(quarantine.reason)))
    if job.recipe.build and (build := job.placeholders()["build"]) not in project.images:
        hint = f"{suggest(build, project.images)} A build recipe has 'type: build'."
        problem = Problem(f"no build recipe is named '{build}'", hint, position_of(job.recipe.build))
        yield LintFinding(LintCode.UNKNOWN_BUILD, problem)


def _launch_findings(job: Job, resolver: Resolver) -> Iterator[LintFinding]:
    options = RunOptions(run_name="lint", wandb_experiment="lint")  # a release test needs them
    root = resolver.project.config.root
    try:
        resolve_jobs([(job, options)], resolver, Snapshot(CodeLocation(root, None, root)))
    except InputError as error:
        for problem in error.problems:
            yield LintFinding(
                LintCode.CANNOT_LAUNCH, replace(problem, position=problem.position or job.source)
            )


def _no_golden(job: Job, config_file: Path) -> LintFinding:
    message = f"{job.id} has no golden, so it will fail"
    hint = "Run the job, and then 'ci-gen golden accept'."
    return LintFinding(LintCode.MISSING_GOLDEN, Problem(message, hint, Position.of(config_file.parent)))


def _config_findings(path: Path, cases: Cases, read_by_script: bool) -> Iterator[LintFinding]:
    try:
        model_config = cases.model_config(path, read_by_script)
    except InputError as error:
        yield from _all(LintCode.INVALID_FILE, error.problems)
        return
    yield from _conflicts(model_config)
    for layer in model_config.layers:
        variables = section(layer, "ENV_VARS")
        for name in (name for name in ("N_REPEAT", "N_REPEATS") if name in variables):
            hint = "Repeats belong to the launcher: set 'n_repeat' in the recipe, and remove this."
            problem = Problem(f"{name} is set in a model config", hint, position_of(key_of(variables, name)))
            yield LintFinding(LintCode.REPEATS_IN_CONFIG, problem)


def _conflicts(model_config: ModelConfig) -> Iterator[LintFinding]:
    conflicts = [key for key in model_config.repeated if key.first_value != key.value]
    parts = [
        f"'{key.again}' is {_brief(key.first_value)} on line {key.first.line}"
        f" but {_brief(key.value)} on line {key.again.line}"
        for key in conflicts
    ]
    if conflicts:
        problem = Problem(
            "; ".join(parts), "The last one counts. Remove one.", position_of(conflicts[0].again)
        )
        yield LintFinding(LintCode.CONFLICTING_KEY, problem)


def _brief(value: object) -> str:
    return value if isinstance(value, str) and len(value) <= 40 else "one thing" if value else "empty"
