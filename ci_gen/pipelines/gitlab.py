"""The GitLab child pipeline."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.errors import ServiceError
from ci_gen.base.text import matches
from ci_gen.pipelines import commands
from ci_gen.pipelines.bookings import CLEAN_UP_MINUTES, Booking, book, overlong
from ci_gen.pipelines.gitlab_limits import LONGEST_MINUTES, check_limits, check_needed_job, legal_name
from ci_gen.pipelines.keywords import Keywords, merged, share
from ci_gen.pipelines.project_paths import lost_with_checkout
from ci_gen.pipelines.request import GeneratedPipeline, Request
from ci_gen.pipelines.settings import GitLabSettings, gitlab_settings
from ci_gen.pipelines.yaml_text import yaml_text
from ci_gen.results.names import folder_name

_HEADER = "# Written by 'ci-gen generate'. To change it, change the recipes or ci-gen.yaml.\n\n"
_WARM_UP = "warm-up"
_REPORT = "report"
_NOTHING = "nothing to run"
# The runner starts a script as `: | eval ...`, where some versions of bash turn every failure into exit 1.
_KEEP_EXIT_CODE = " || exit $?"
_WHOLE_HISTORY = {"GIT_DEPTH": "0"}
# Without rules, the child of a merge request's pipeline would get no job.
# A new commit makes only the test of an earlier commit redundant, not a scheduled or manual run.
_RULES = [
    {"if": '$CI_MERGE_REQUEST_IID || $CI_GEN_PIPELINE_SOURCE == "push"'},
    {"when": "always", "auto_cancel": {"on_new_commit": "none"}},
]
# Why a runner may fail, by the first GitLab that knows the word. An older one would refuse the pipeline.
_RUNNER_FAILURES = {
    "runner_system_failure": (0, 0),
    "runner_interrupted": (19, 1),
    "runner_external_dependency_failure": (19, 1),
}


@dataclass(frozen=True)
class _Profile:
    """All that the hidden job of a test job depends on."""

    cluster: str | None
    tags: tuple[str, ...]
    minutes: int
    is_release: bool
    waits_for: str | None
    globs: tuple[str, ...]


def gitlab_pipeline(
    request: Request, *, dependent_job: str = "", warm_up: bool = False, server_version: str = ""
) -> GeneratedPipeline:
    if dependent_job:
        check_needed_job(dependent_job)
    config, settings = request.project.config, gitlab_settings(request.project)
    bookings = book(request, settings.runners)
    set_up = commands.set_up(config.install_lines, request.layout, "CI_PROJECT_DIR")
    common = {"interruptible": True, "before_script": set_up}

    first = _warm_up_job(bookings) if warm_up else None
    profiles = [_profile(booking, first, settings) for booking in bookings]
    names = _profile_names(profiles)
    test = common | _test_keywords(request, dependent_job, server_version)
    hidden = {name: _profile_job(profile, test, settings) for profile, name in names.items()}
    preparation = commands.fetch_history(request.layout) if request.options.against else []
    jobs = {
        legal_name(booking.job.id): _test_job(booking, names[profile], booking is first, preparation)
        for booking, profile in zip(bookings, profiles, strict=True)
    }
    stages = sorted({job["stage"] for job in jobs.values()}, key=lambda stage: (stage != _WARM_UP, stage))

    plain = common | _tags(settings.runners.tags)
    report = merged(plain | _report_keywords(request, bookings), settings.every_job, settings.report_job)
    report["retry"] = 0  # it would only read the same results again
    if jobs:
        tests = share(".ci-gen-test", list(hidden.values()))
        hidden = {".ci-gen": share(".ci-gen", [tests, report]), ".ci-gen-test": tests, **hidden}
    else:
        # GitLab fails a pipeline that has no job. The report still runs, to replace an earlier comment.
        message = commands.quoted(f"No job matches this selection ({request.title}), so nothing was tested.")
        own = {"stage": _REPORT, "before_script": [], "script": [f"echo {message}"]}
        jobs = {_NOTHING: merged(plain | own, settings.every_job)}

    top = merged({"workflow": {"rules": _RULES}}, settings.pipeline)
    document = {**top, "stages": [*stages, _REPORT], **hidden, **jobs, _REPORT: report}
    text = _HEADER + yaml_text(document)
    warnings = check_limits(document, text, settings.limits) + overlong(bookings, LONGEST_MINUTES, "GitLab")
    if request.layout.history:
        warnings.append(lost_with_checkout(config, "history"))
    return GeneratedPipeline(text, warnings)


def _warm_up_job(bookings: Sequence[Booking]) -> Booking | None:
    """The one that keeps the others waiting the least."""
    running = [booking for booking in bookings if booking.cluster]
    return min(running, key=lambda booking: booking.minutes) if len(running) > 1 else None


def _profile(booking: Booking, first: Booking | None, settings: GitLabSettings) -> _Profile:
    cluster = booking.cluster.name if booking.cluster else None
    waits_for = legal_name(first.job.id) if first and cluster and booking is not first else None
    globs = tuple(glob for glob in settings.test_jobs if cluster and matches(booking.job.id, glob))
    minutes = min(booking.minutes, LONGEST_MINUTES - CLEAN_UP_MINUTES)
    return _Profile(cluster, booking.runner_tags, minutes, booking.is_release, waits_for, globs)


def _profile_names(profiles: Sequence[_Profile]) -> dict[_Profile, str]:
    seen: Counter[str | None] = Counter()
    names = {}
    for profile in dict.fromkeys(profiles):
        seen[profile.cluster] += 1
        names[profile] = (
            f".ci-gen-on-{profile.cluster}-{seen[profile.cluster]}" if profile.cluster else ".ci-gen-skipped"
        )
    return names


def _test_keywords(request: Request, dependent_job: str, server_version: str) -> Keywords:
    version = tuple(map(int, re.findall("[0-9]+", server_version))) or (0, 0)
    failures = [name for name, since in _RUNNER_FAILURES.items() if version >= since]
    keywords: Keywords = {
        "needs": [{"pipeline": "$PARENT_PIPELINE_ID", "job": dependent_job}] if dependent_job else [],
        "retry": {"max": 2, "when": failures, "exit_codes": [ServiceError.exit_code]},
        "artifacts": {"when": "always", "paths": [f"{request.layout.results}/$CI_GEN_JOB_FOLDER/"]},
    }
    variables = dict(_WHOLE_HISTORY) if request.options.against else {}
    if request.layout.has_submodules:
        variables["GIT_SUBMODULE_STRATEGY"] = "recursive"
    if variables:
        keywords["variables"] = variables
    if folder := request.layout.reuse:
        key = "ci-gen-$CI_COMMIT_REF_SLUG-$CI_GEN_JOB_FOLDER"
        keywords["cache"] = [{"key": key, "paths": [str(folder)], "when": "always"}]
    return keywords


def _profile_job(profile: _Profile, test: Keywords, settings: GitLabSettings) -> Keywords:
    own = _tags(profile.tags) | {
        "timeout": f"{profile.minutes + CLEAN_UP_MINUTES} minutes",
        # A job that meets its own timeout runs no after_script and uploads nothing, so the script ends first.
        "variables": {"RUNNER_SCRIPT_TIMEOUT": f"{profile.minutes}m"},
    }
    if profile.is_release:
        own["interruptible"] = False
    if profile.waits_for:
        # A regression in the warm-up job must not cost the verdicts of the others.
        own |= {"needs": [{"job": profile.waits_for, "artifacts": False}], "when": "always"}
    job = merged(test, own, settings.every_job, *(settings.test_jobs[glob] for glob in profile.globs))
    return job | {"after_script": [_clean_up(job["before_script"]), *job.get("after_script", ())]}


def _clean_up(set_up: Sequence[str]) -> str:
    """after_script gets a fresh shell, so it sets up again; and no line that fails may stop the cancel."""
    lines = ["set +e", *map(str, set_up), 'ci-gen cancel -- "$CI_GEN_JOB"']
    return "\n".join(['[ "$CI_JOB_STATUS" = success ] || (', *lines, ")"])


def _test_job(booking: Booking, hidden: str, is_warm_up: bool, preparation: Sequence[str]) -> Keywords:
    job = booking.job
    glob = commands.only(job.id)
    skip = [f"echo {commands.quoted(f'Skipped: {job.skip}')}"] if job.skip else []
    keywords = {
        "extends": hidden,
        "stage": _WARM_UP if is_warm_up else legal_name(job.model, (_WARM_UP, _REPORT)),
        "variables": {
            "CI_GEN_JOB": {"value": glob, "expand": False} if "$" in glob or "%" in glob else glob,
            "CI_GEN_JOB_FOLDER": folder_name(job.id),
        },
        "script": [*skip, *preparation, commands.launch(booking.arguments) + _KEEP_EXIT_CODE],
    }
    return keywords if job.blocking else keywords | {"allow_failure": True}


def _report_keywords(request: Request, bookings: Sequence[Booking]) -> Keywords:
    """With no `needs`, the last stage waits for every job and gets all their artifacts."""
    page, junit = (
        str(request.layout.results / name) for name in (commands.REPORT_PAGE, commands.REPORT_JUNIT)
    )
    return {
        "stage": _REPORT,
        "when": "always",
        "variables": _WHOLE_HISTORY,  # to show what a merge request does to its tests
        "script": [
            f"{commands.UNSHALLOW} || true",
            commands.report((booking.job for booking in bookings), request),
        ],
        "artifacts": {"when": "always", "paths": [page, junit], "reports": {"junit": [junit]}},
    }


def _tags(tags: Sequence[str]) -> Keywords:
    return {"tags": list(tags)} if tags else {}
