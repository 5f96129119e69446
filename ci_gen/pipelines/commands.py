"""Builds the shell commands that CI jobs run. They are the same on GitLab and GitHub."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from ci_gen.pipelines.project_paths import ProjectPaths
from ci_gen.pipelines.request import PipelineRequest
from ci_gen.plan.job import Job

REPORT_PAGE = "report.html"
REPORT_JUNIT = "junit.xml"

# A GIT_DEPTH of the parent pipeline or of a schedule overrides a job's own, so the job fetches for itself.
UNSHALLOW = "if git rev-parse --is-shallow-repository | grep -q true; then git fetch --quiet --unshallow; fi"
_REQUIRE_CI_GEN = (
    "command -v ci-gen >/dev/null || "
    "{ echo \"ci-gen is not on this runner's PATH. Set 'install' in ci-gen.yaml.\" >&2; exit 2; }"
)


def quote(word: str) -> str:
    """Quote text as one shell word, without a `${{` that GitHub would take for an expression."""
    return shlex.quote(word).replace("${{", "$''{{")


def set_up_lines(install_lines: Sequence[str], paths: ProjectPaths, checkout_variable: str) -> list[str]:
    """Return the lines that put `ci-gen` on the PATH and enter the project's folder.

    `checkout_variable` names the variable in which the CI service gives the top of the checkout.
    """
    lines = [*install_lines, _REQUIRE_CI_GEN]
    is_in_subfolder = bool(paths.project.parts)
    if is_in_subfolder:
        folder = quote(str(paths.project))
        lines.append(f'cd "${checkout_variable}"/{folder}')
    return lines


def fetch_history_lines(paths: ProjectPaths) -> list[str]:
    """Return the lines that fetch the complete history of the checkout and of its submodules."""
    lines = [UNSHALLOW]
    if paths.has_submodules:
        lines.append(f"git submodule --quiet foreach --recursive {shlex.quote(UNSHALLOW)}")
    return lines


def launch_command(arguments: Iterable[str]) -> str:
    """Return the `ci-gen launch` command with these arguments."""
    return "ci-gen launch " + " ".join(map(quote, arguments))


def literal_glob(job_id: str) -> str:
    """Return a glob that matches this id and no other, for `ci-gen cancel`."""
    return job_id.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]")


def report_command(jobs: Iterable[Job], request: PipelineRequest) -> str:
    """Return the report job's script. It also adds the results to the history, if the project keeps one.

    The planned ids are piped to `ci-gen report`, so that a job that left no result fails the report.
    """
    planned_jobs = []
    for job in jobs:
        if job.blocking:
            planned_jobs.append(quote(job.id))
        else:
            planned_jobs.append(quote(f"{job.id}\tallow_failure"))

    results = request.paths.results_in_project
    arguments = ["--title", request.title, "--post"]
    arguments += ["--write", f"junit={results / REPORT_JUNIT}"]
    arguments += ["--write", f"html={results / REPORT_PAGE}"]
    report = "ci-gen report --planned - " + " ".join(map(quote, arguments))
    piped_report = " \\\n  ".join(["printf '%s\\n'", *planned_jobs, f"| {report}"])
    if not request.project.config.document.get("history"):
        return piped_report

    # Failed runs belong in the history too, and a failure to store them must not change the verdict.
    lines = [
        "verdict=0",
        f"{piped_report} || verdict=$?",
        "ci-gen history add || true",
        '(exit "$verdict") || exit $?',
    ]
    return "\n".join(lines)
