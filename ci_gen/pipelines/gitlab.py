"""Generates the GitLab child pipeline.

To keep the file within GitLab's size limits, jobs get most keywords from templates, which are hidden jobs:

    a test job  extends  .ci-gen-on-CLUSTER-N  extends  .ci-gen-test  extends  .ci-gen
    report      extends  .ci-gen
"""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen import __version__
from ci_gen.base.errors import ServiceError
from ci_gen.base.text import matches
from ci_gen.pipelines import commands
from ci_gen.pipelines.ci_jobs import CLEAN_UP_MINUTES, CiJob, plan_ci_jobs, time_limit_warnings
from ci_gen.pipelines.gitlab_keywords import Keywords, extract_template, merge_keywords
from ci_gen.pipelines.gitlab_limits import MAX_JOB_MINUTES, check_dependent_job, check_limits, legal_name
from ci_gen.pipelines.project_paths import empty_folder_warning
from ci_gen.pipelines.request import GeneratedPipeline, PipelineRequest
from ci_gen.pipelines.settings import GitLabSettings, gitlab_settings
from ci_gen.pipelines.yaml_text import yaml_text
from ci_gen.results.names import folder_name

logger = logging.getLogger(__name__)

_HEADER = (
    f"# Written by 'ci-gen generate' {__version__}. To change it, change the recipes or ci-gen.yaml.\n\n"
)
_WARM_UP_STAGE = "warm-up"
_REPORT_STAGE = "report"
_REPORT_JOB = "report"
_PLACEHOLDER_JOB = "nothing to run"
_BASE_TEMPLATE = ".ci-gen"
_TEST_TEMPLATE = ".ci-gen-test"

# The runner starts a script as `: | eval ...`, where some versions of bash turn every failure into exit 1.
_KEEP_EXIT_CODE = " || exit $?"
_COMPLETE_HISTORY = {"GIT_DEPTH": "0"}

# Without rules, the child of a merge request's pipeline would get no job.
# A new commit makes only the test of an earlier commit redundant, not a scheduled or manual run.
_WORKFLOW_RULES = [
    {"if": '$CI_MERGE_REQUEST_IID || $CI_GEN_PIPELINE_SOURCE == "push"'},
    {"when": "always", "auto_cancel": {"on_new_commit": "none"}},
]

# The values of `retry:when` that stand for a failure of the runner, each with the first version of GitLab
# that knows it. An older version would refuse the pipeline.
_RUNNER_FAILURES = {
    "runner_system_failure": (0, 0),
    "runner_interrupted": (19, 1),
    "runner_external_dependency_failure": (19, 1),
}


@dataclass(frozen=True)
class _Profile:
    """Everything that a test job's template depends on. Jobs with equal profiles share a template."""

    cluster: str | None  # None for a skipped job
    tags: tuple[str, ...]
    minutes: int
    is_release: bool
    waits_for: str | None  # the name of the warm-up job
    globs: tuple[str, ...]  # the keys of gitlab.test_jobs in ci-gen.yaml that match the job


def gitlab_pipeline(
    request: PipelineRequest, *, dependent_job: str = "", warm_up: bool = False, server_version: str = ""
) -> GeneratedPipeline:
    """Return the child pipeline as YAML. Raise if it exceeds one of GitLab's limits.

    `dependent_job` names a job of the parent pipeline whose artifacts the test jobs get.
    With `warm_up`, one test job runs before the others, to fill the caches.
    `server_version` is GitLab's version, or empty if it is unknown.
    """
    if dependent_job:
        check_dependent_job(dependent_job)
    config = request.project.config
    settings = gitlab_settings(request.project)
    ci_jobs = plan_ci_jobs(request, settings.runners)

    warm_up_job = None
    if warm_up:
        warm_up_job = _choose_warm_up_job(ci_jobs)
    test_keywords = _test_keywords(request, dependent_job, server_version)
    document = _pipeline_document(request, settings, ci_jobs, warm_up_job, test_keywords)
    text = _HEADER + yaml_text(document)

    warnings = check_limits(document, text, settings.limits)
    warnings += time_limit_warnings(ci_jobs, MAX_JOB_MINUTES, "GitLab")
    if request.paths.history:
        warnings.append(empty_folder_warning(config, "history"))
    return GeneratedPipeline(text, warnings)


def _pipeline_document(
    request: PipelineRequest,
    settings: GitLabSettings,
    ci_jobs: Sequence[CiJob],
    warm_up_job: CiJob | None,
    test_keywords: Keywords,
) -> Keywords:
    """Return the pipeline as data: its global keywords, the templates, the test jobs and the report job."""
    profiles = [_profile_of(ci_job, warm_up_job, settings) for ci_job in ci_jobs]
    template_names = _template_names(profiles)
    templates = {}
    for profile, name in template_names.items():
        templates[name] = _profile_template(profile, test_keywords, settings)

    jobs = {}
    for ci_job, profile in zip(ci_jobs, profiles, strict=True):
        name = legal_name(ci_job.job.id)
        jobs[name] = _test_job(ci_job, request, template_names[profile], is_warm_up=ci_job is warm_up_job)
    stages = _stages(jobs)

    report_job = _report_job(request, ci_jobs, settings)
    if jobs:
        test_template = extract_template(_TEST_TEMPLATE, list(templates.values()))
        base_template = extract_template(_BASE_TEMPLATE, [test_template, report_job])
        templates = {_BASE_TEMPLATE: base_template, _TEST_TEMPLATE: test_template, **templates}
    else:
        # GitLab fails a pipeline that has no job. The report still runs, to replace an earlier comment.
        jobs = {_PLACEHOLDER_JOB: _placeholder_job(request, settings)}

    global_keywords = merge_keywords({"workflow": {"rules": _WORKFLOW_RULES}}, settings.pipeline)
    return {**global_keywords, "stages": stages, **templates, **jobs, _REPORT_JOB: report_job}


def _stages(test_jobs: dict[str, Keywords]) -> list[str]:
    """Return the pipeline's stages: the warm-up if there is one, the models by name, and the report."""
    used_stages = {job["stage"] for job in test_jobs.values()}
    stages = sorted(used_stages - {_WARM_UP_STAGE})
    if _WARM_UP_STAGE in used_stages:
        stages.insert(0, _WARM_UP_STAGE)
    return [*stages, _REPORT_STAGE]


def _choose_warm_up_job(ci_jobs: Sequence[CiJob]) -> CiJob | None:
    """Return the job that would keep the others waiting the least, or None if fewer than two jobs run."""
    running = [ci_job for ci_job in ci_jobs if ci_job.cluster]
    if len(running) < 2:
        logger.debug("no warm-up job, since fewer than two jobs run")
        return None
    shortest = min(running, key=lambda ci_job: ci_job.minutes)
    logger.debug("%s is the warm-up job, since it has the shortest timeout", shortest.job.id)
    return shortest


def _profile_of(ci_job: CiJob, warm_up_job: CiJob | None, settings: GitLabSettings) -> _Profile:
    """Return a job's profile. A skipped job waits for nothing and gets no keywords from gitlab.test_jobs."""
    cluster = None
    waits_for = None
    globs: tuple[str, ...] = ()
    if ci_job.cluster:
        cluster = ci_job.cluster.name
        globs = tuple(glob for glob in settings.test_jobs if matches(ci_job.job.id, glob))
        if warm_up_job and ci_job is not warm_up_job:
            waits_for = legal_name(warm_up_job.job.id)
    return _Profile(
        cluster=cluster,
        tags=ci_job.runner_tags,
        minutes=min(ci_job.minutes, MAX_JOB_MINUTES - CLEAN_UP_MINUTES),
        is_release=ci_job.is_release,
        waits_for=waits_for,
        globs=globs,
    )


def _template_names(profiles: Sequence[_Profile]) -> dict[_Profile, str]:
    """Name the template of each distinct profile. Those of one cluster are numbered in order of first use."""
    count_by_cluster: Counter[str] = Counter()
    names = {}
    for profile in dict.fromkeys(profiles):
        if profile.cluster:
            count_by_cluster[profile.cluster] += 1
            names[profile] = f".ci-gen-on-{profile.cluster}-{count_by_cluster[profile.cluster]}"
        else:
            names[profile] = ".ci-gen-skipped"
    return names


def _common_keywords(request: PipelineRequest) -> Keywords:
    """Return the keywords that every job starts from, including the report job."""
    install_lines = request.project.config.install_lines
    set_up = commands.set_up_lines(install_lines, request.paths, "CI_PROJECT_DIR")
    return {"interruptible": True, "before_script": set_up}


def _test_keywords(request: PipelineRequest, dependent_job: str, server_version: str) -> Keywords:
    """Return the keywords that every test job starts from."""
    paths = request.paths
    keywords = _common_keywords(request)

    keywords["needs"] = []
    if dependent_job:
        keywords["needs"] = [{"pipeline": "$PARENT_PIPELINE_ID", "job": dependent_job}]

    keywords["retry"] = {
        "max": 2,
        "when": _known_runner_failures(server_version),
        "exit_codes": [ServiceError.exit_code],
    }
    keywords["artifacts"] = {"when": "always", "paths": [f"{paths.results}/$CI_GEN_JOB_FOLDER/"]}

    variables = {}
    if request.options.against:
        variables.update(_COMPLETE_HISTORY)
    if paths.has_submodules:
        variables["GIT_SUBMODULE_STRATEGY"] = "recursive"
    if variables:
        keywords["variables"] = variables

    if paths.reuse:
        cache_key = "ci-gen-$CI_COMMIT_REF_SLUG-$CI_GEN_JOB_FOLDER"
        keywords["cache"] = [{"key": cache_key, "paths": [str(paths.reuse)], "when": "always"}]
    return keywords


def _known_runner_failures(server_version: str) -> list[str]:
    """Return the runner failures that this version of GitLab knows. An unknown version counts as old."""
    version = tuple(int(number) for number in re.findall("[0-9]+", server_version))
    if not version:
        version = (0, 0)
    return [name for name, first_version in _RUNNER_FAILURES.items() if version >= first_version]


def _profile_template(profile: _Profile, test_keywords: Keywords, settings: GitLabSettings) -> Keywords:
    """Return the template for the test jobs of one profile, with the user's keywords laid over ours."""
    own_keywords = _tags_keyword(profile.tags)
    own_keywords["timeout"] = f"{profile.minutes + CLEAN_UP_MINUTES} minutes"
    # A job that reaches its timeout runs no after_script and uploads nothing, so the script must end first.
    own_keywords["variables"] = {"RUNNER_SCRIPT_TIMEOUT": f"{profile.minutes}m"}
    if profile.is_release:
        own_keywords["interruptible"] = False
    if profile.waits_for:
        own_keywords["needs"] = [{"job": profile.waits_for, "artifacts": False}]
        # A regression in the warm-up job must not keep the other tests from running.
        own_keywords["when"] = "always"

    keywords_by_glob = [settings.test_jobs[glob] for glob in profile.globs]
    template = merge_keywords(test_keywords, own_keywords, settings.every_job, *keywords_by_glob)
    clean_up = _clean_up_script(template["before_script"])
    template["after_script"] = [clean_up, *template.get("after_script", ())]
    return template


def _clean_up_script(before_script: Sequence[str]) -> str:
    """Return the script that cancels what an unsuccessful CI job left running on the cluster.

    `after_script` gets a fresh shell, so this repeats the set-up. No line that fails may prevent the cancel.
    """
    lines = [
        '[ "$CI_JOB_STATUS" = success ] || (',
        "set +e",
        *map(str, before_script),
        'ci-gen cancel -- "$CI_GEN_JOB"',
        ")",
    ]
    return "\n".join(lines)


def _test_job(ci_job: CiJob, request: PipelineRequest, template_name: str, *, is_warm_up: bool) -> Keywords:
    """Return the keywords that a test job does not get from its template."""
    job = ci_job.job
    if is_warm_up:
        stage = _WARM_UP_STAGE
    else:
        stage = legal_name(job.model, reserved=(_WARM_UP_STAGE, _REPORT_STAGE))

    script = []
    if job.skip:
        message = commands.quote(f"Skipped: {job.skip}")
        script.append(f"echo {message}")
    if request.options.against:
        script += commands.fetch_history_lines(request.paths)
    script.append(commands.launch_command(ci_job.launch_arguments) + _KEEP_EXIT_CODE)

    keywords: Keywords = {
        "extends": template_name,
        "stage": stage,
        "variables": {
            "CI_GEN_JOB": _literal_variable(commands.literal_glob(job.id)),
            "CI_GEN_JOB_FOLDER": folder_name(job.id),
        },
        "script": script,
    }
    if not job.blocking:
        keywords["allow_failure"] = True
    return keywords


def _literal_variable(value: str) -> str | Keywords:
    """Return a variable's definition in a form in which GitLab expands neither `$NAME` nor `%NAME%`."""
    if "$" in value or "%" in value:
        return {"value": value, "expand": False}
    return value


def _report_job(request: PipelineRequest, ci_jobs: Sequence[CiJob], settings: GitLabSettings) -> Keywords:
    """Return the job that reports on all tests.

    It has no `needs`, so in the last stage it waits for every job and gets all their artifacts.
    """
    page = str(request.paths.results / commands.REPORT_PAGE)
    junit = str(request.paths.results / commands.REPORT_JUNIT)
    report = commands.report_command([ci_job.job for ci_job in ci_jobs], request)
    keywords = {
        **_common_keywords(request),
        **_tags_keyword(settings.runners.tags),
        "stage": _REPORT_STAGE,
        "when": "always",
        "variables": _COMPLETE_HISTORY,  # to show what a merge request does to its tests
        "script": [f"{commands.UNSHALLOW} || true", report],
        "artifacts": {"when": "always", "paths": [page, junit], "reports": {"junit": [junit]}},
    }
    job = merge_keywords(keywords, settings.every_job, settings.report_job)
    job["retry"] = 0  # A retry would only read the same results again.
    return job


def _placeholder_job(request: PipelineRequest, settings: GitLabSettings) -> Keywords:
    """Return the job that says that the selection is empty."""
    message = commands.quote(f"No job matches this selection ({request.title}), so nothing was tested.")
    keywords = {
        **_common_keywords(request),
        **_tags_keyword(settings.runners.tags),
        "stage": _REPORT_STAGE,
        "before_script": [],  # It does not need ci-gen.
        "script": [f"echo {message}"],
    }
    return merge_keywords(keywords, settings.every_job)


def _tags_keyword(tags: Sequence[str]) -> Keywords:
    """Return the `tags` keyword, or no keyword if there are no tags."""
    if not tags:
        return {}
    return {"tags": list(tags)}
