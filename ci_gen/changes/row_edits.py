"""Compares two versions of a job's row: what its recipe, platform and environment give it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from ci_gen.base.scalars import is_true
from ci_gen.changes import harmless
from ci_gen.changes.edits import differences, lacking
from ci_gen.changes.findings import Conclusion, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.jobs import JobVersion
from ci_gen.changes.shell_text import commands
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, image_of

# Every other field of a job, its block and its recipe is a setting, so that a new one is compared too.
_NAMES = ("id", "model", "test_case", "environment", "scope", "tag", "row", "axes", "exclude")
_PLACES = ("source", "position", "files")
_READ_ELSEWHERE = ("block", "recipe", "platform", "checks", "blocking", "fault")


def row_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    before, after = old.job, new.job
    edits = list(differences(_settings(old), _settings(new)))
    if not edits:
        return
    conclusions = [
        *_blocking(before, after),
        *_triggers(before, after),
        *_size(before, after),
        *_names(before, after),
    ]
    if any(edit.is_under("image") for edit in edits):
        edits = [edit for edit in edits if not edit.is_under("build")]  # it is what chose the image
    yield from classify(after.id, edits, conclusions, harmless.RECIPE)


def _settings(version: JobVersion) -> dict[str, Any]:
    job, project = version.job, version.revision.project
    settings: dict[str, Any] = {}
    for part in (job.recipe, job.block, job):
        for field in fields(part):
            if field.name not in (*_NAMES, *_PLACES, *_READ_ELSEWHERE):
                settings[field.name] = getattr(part, field.name)

    quarantine, accelerator = job.block.quarantine, job.platform.accelerator
    environment = project.config.environments.get(job.environment)
    settings |= {
        "quarantine": vars(quarantine) if quarantine else None,
        "script": commands(job.recipe.script),
        "script_setup": commands(job.recipe.script_setup),
        "gpus": job.placeholders()["gpus"],  # as asked for; a whole node may have more
        "whole_node_gpus": job.platform.whole_node_gpus,
        "accelerator": accelerator.name if accelerator else None,
        "smi_name": accelerator.smi_name if accelerator else None,
        "cluster": job.platform.cluster,
        "image": image_of(job, project, RunOptions()),
        "env": environment.env if environment else None,
        "cannot run": job.fault.message if job.fault else None,
    }
    return _as_texts(settings)


def _as_texts(settings: Mapping[str, Any]) -> dict[str, Any]:
    texts: dict[str, Any] = {}
    for name, value in settings.items():
        if value is None or value in ((), []):
            continue
        if isinstance(value, Mapping):
            texts[name] = _as_texts(value)
        elif isinstance(value, (tuple, list)):
            texts[name] = list(map(str, value))
        else:
            texts[name] = str(value)
    return texts


def _blocking(before: Job, after: Job) -> Iterator[Conclusion]:
    keys = ("allow_failure", "quarantine")
    old, new = before.block.quarantine, after.block.quarantine
    was_allowed, is_allowed = is_true(before.block.allow_failure), is_true(after.block.allow_failure)
    is_extended = bool(old and old.until and new and (new.until is None or new.until > old.until))
    if is_allowed and before.blocking:
        yield weaker("allow_failure: its failure no longer blocks", *keys)
    elif is_allowed and not was_allowed:
        yield weaker("allow_failure: it may now fail for good, not just during a quarantine", *keys)
    elif new and (before.blocking or is_extended):
        yield weaker(f"in quarantine: {new}", *keys)
    else:
        yield not_weaker(*keys)


def _triggers(before: Job, after: Job) -> Iterator[Conclusion]:
    """Compare when the job runs."""
    yield not_weaker("skip", "requires", "cadence", "suites", "paths")
    if after.skip and not before.skip:
        yield weaker(f"skipped: {after.skip}", "skip", "requires")

    lost_cadence = lacking(before.cadence, after.cadence)
    if lost_cadence and before.scope == after.scope:
        yield weaker(f"no longer runs on the cadence {lost_cadence}", "cadence")

    if left := lacking(before.block.suites, after.block.suites):
        yield weaker(f"leaves the suite {left}", "suites")
    if joined := lacking(after.block.suites, before.block.suites):
        yield unknown(f"joins the suite {joined}, and is left out wherever that is", "suites")

    old_paths, new_paths = before.block.paths, after.block.paths
    if new_paths and (not old_paths or lacking(old_paths, new_paths)):
        yield weaker(f"--changed-since runs it only for {', '.join(new_paths)}", "paths")


def _size(before: Job, after: Job) -> Iterator[Conclusion]:
    """Compare repeats and ranks. More ranks are not stricter, since they take other paths in the code."""
    if after.n_repeat < before.n_repeat:
        yield weaker(f"repeats {before.n_repeat} -> {after.n_repeat}", "n_repeat")
    else:
        yield not_weaker("n_repeat")

    old_gpus, new_gpus = before.nodes * before.gpus, after.nodes * after.gpus
    if after.nodes < before.nodes:
        yield weaker(f"nodes {before.nodes} -> {after.nodes}", "nodes")
    if new_gpus < old_gpus and after.gpus < before.gpus:
        yield weaker(f"GPUs {old_gpus} -> {new_gpus}", "gpus", "whole_node_gpus")
    if after.tasks_per_node < before.tasks_per_node:
        yield weaker(f"tasks per node {before.tasks_per_node} -> {after.tasks_per_node}", "tasks_per_node")


def _names(before: Job, after: Job) -> Iterator[Conclusion]:
    """Account for the settings that are only placeholders, where no text uses them."""
    for key in ("name", "segment"):
        if key not in before.recipe.placeholders | after.recipe.placeholders:
            yield not_weaker(key)
