"""The GitHub Actions matrix, and the other outputs of the workflow's plan job."""

from __future__ import annotations

import json
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.pipelines import commands
from ci_gen.pipelines.bookings import CLEAN_UP_MINUTES, Booking, book, overlong
from ci_gen.pipelines.project_paths import lost_with_checkout
from ci_gen.pipelines.request import GeneratedPipeline, Request
from ci_gen.pipelines.settings import github_runners
from ci_gen.results.collect import ARTIFACT_PREFIX
from ci_gen.results.names import folder_name

_MOST_JOBS = 256
_LONGEST_MINUTES = 5 * 24 * 60
_OUTPUT_BYTES = 1_000_000  # all outputs of a job, as UTF-16
_VARIABLE_BYTES = (
    128 * 1024 - 32
)  # Linux starts no program with a longer variable; the report's command is one
_SPLIT = "Split it with --shard K/N, one workflow for each part."


def github_matrix(request: Request) -> GeneratedPipeline:
    count, config = len(request.jobs), request.project.config
    if count > _MOST_JOBS:
        hint = f"{_SPLIT} It takes at least {-(-count // _MOST_JOBS)}."
        raise bad_input(f"the selection holds {count:,} jobs, and a GitHub matrix at most {_MOST_JOBS}", hint)
    bookings = book(request, github_runners(config))
    legs = [json.dumps(_leg(booking, request)) for booking in bookings]
    outputs = {
        "matrix": '{"include": [' + ", ".join(legs) + "]}",
        "count": str(count),  # GitHub fails an empty matrix, so the workflow asks first
        "set_up": "\n".join(commands.set_up(config.install_lines, request.layout, "GITHUB_WORKSPACE")),
        "report": commands.report((booking.job for booking in bookings), request),
        "results": str(request.layout.results),
    }
    step_outputs = "".join(_step_output(name, value) for name, value in outputs.items())
    if 2 * len(step_outputs) > _OUTPUT_BYTES or len(outputs["report"].encode()) > _VARIABLE_BYTES:
        raise bad_input("the plan is too long for GitHub to hand from job to job", _SPLIT)
    text = '{"include": [\n' + ",\n".join(legs) + "\n]}" if legs else outputs["matrix"]
    warnings = overlong(bookings, _LONGEST_MINUTES, "GitHub")
    warnings += [
        lost_with_checkout(config, key) for key in ("reuse", "history") if getattr(request.layout, key)
    ]
    return GeneratedPipeline(text, warnings, step_outputs)


def _leg(booking: Booking, request: Request) -> dict[str, Any]:
    job, folder = booking.job, folder_name(booking.job.id)
    minutes = min(booking.minutes, _LONGEST_MINUTES - CLEAN_UP_MINUTES)
    is_remote = booking.cluster and not booking.cluster.traits.is_this_machine
    return {
        "name": (f"{job.id} (skipped: {job.skip})" if job.skip else job.id).replace("${{", "$ {{"),
        "runs_on": booking.runner_tags or ["self-hosted" if is_remote else "ubuntu-latest"],
        "launch_minutes": minutes,
        "timeout_minutes": minutes + CLEAN_UP_MINUTES,
        "allow_failure": not job.blocking,
        "fetch_depth": 0 if request.options.against else 1,
        "submodules": "recursive" if request.layout.has_submodules else False,
        "lfs": request.layout.uses_lfs,
        "launch": commands.launch(booking.arguments),
        "cancel": f"ci-gen cancel -- {commands.quoted(commands.only(job.id))}",
        "artifact": ARTIFACT_PREFIX + folder,
        "folder": str(request.layout.results / folder),
    }


def _step_output(name: str, value: str) -> str:
    if "\n" not in value:
        return f"{name}={value}\n"
    end = "END"
    while end in value:
        end += "_"
    return f"{name}<<{end}\n{value}\n{end}\n"
