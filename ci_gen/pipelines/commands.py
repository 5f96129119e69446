"""The shell that CI jobs run, the same on GitLab and GitHub."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from ci_gen.pipelines.project_paths import ProjectPaths
from ci_gen.pipelines.request import Request
from ci_gen.plan.job import Job

REPORT_PAGE = "report.html"
REPORT_JUNIT = "junit.xml"

# A GIT_DEPTH of the parent pipeline or of a schedule outranks a job's own, so the job fetches for itself.
UNSHALLOW = "if git rev-parse --is-shallow-repository | grep -q true; then git fetch --quiet --unshallow; fi"
_ON_PATH = (
    "command -v ci-gen >/dev/null || "
    "{ echo \"ci-gen is not on this runner's PATH. Set 'install' in ci-gen.yaml.\" >&2; exit 2; }"
)


def quoted(word: str) -> str:
    """One shell word, which also holds no `${{` that a workflow could take for an expression."""
    return shlex.quote(word).replace("${{", "$''{{")


def set_up(install: Sequence[str], layout: ProjectPaths, checkout_variable: str) -> list[str]:
    """Lines after which `ci-gen` is on the PATH and finds the project."""
    enter = [f'cd "${checkout_variable}"/{quoted(str(layout.project))}'] if layout.project.parts else []
    return [*install, _ON_PATH, *enter]


def fetch_history(layout: ProjectPaths) -> list[str]:
    """Return lines after which the checkout has its complete history, and so do its submodules."""
    if layout.has_submodules:
        return [UNSHALLOW, f"git submodule --quiet foreach --recursive {shlex.quote(UNSHALLOW)}"]
    return [UNSHALLOW]


def launch(arguments: Iterable[str]) -> str:
    return "ci-gen launch " + " ".join(map(quoted, arguments))


def only(job_id: str) -> str:
    """The glob for `ci-gen cancel` that matches no other job."""
    return job_id.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]")


def report(jobs: Iterable[Job], request: Request) -> str:
    """Carries the planned ids, so that a job which left no result fails the report."""
    planned = [quoted(job.id if job.blocking else f"{job.id}\tallow_failure") for job in jobs]
    results = request.layout.results_in_project
    words = ["--title", request.title, "--post"]
    words += ["--write", f"junit={results / REPORT_JUNIT}", "--write", f"html={results / REPORT_PAGE}"]
    command = "ci-gen report --planned - " + " ".join(map(quoted, words))
    text = " \\\n  ".join(["printf '%s\\n'", *planned, f"| {command}"])
    if not request.project.config.document.get("history"):
        return text
    # Red runs belong in the history too, and the store never changes a verdict.
    return f'verdict=0\n{text} || verdict=$?\nci-gen history add || true\n(exit "$verdict") || exit $?'
