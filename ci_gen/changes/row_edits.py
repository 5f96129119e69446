"""Compares two versions of a job's row: the settings that its recipe, platform and environment give it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from ci_gen.base.scalars import is_true
from ci_gen.changes import harmless
from ci_gen.changes.edits import find_edits, only_in_first
from ci_gen.changes.findings import Conclusion, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.revisions import JobVersion
from ci_gen.changes.shell_text import normalized_lines
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, image_of

# Every field of a job, its block and its recipe counts as a setting unless it is listed here.
# So a field that is added later is compared too.
_NAME_FIELDS = ("id", "model", "test_case", "environment", "scope", "tag", "row", "axes", "exclude")
_LOCATION_FIELDS = ("source", "position", "files")
_SEPARATELY_COMPARED_FIELDS = ("block", "recipe", "platform", "checks", "blocking", "fault")
_SKIPPED_FIELDS = frozenset({*_NAME_FIELDS, *_LOCATION_FIELDS, *_SEPARATELY_COMPARED_FIELDS})


def row_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    """Yield a finding for each change to a row's settings. Its test case is not compared here."""
    edits = list(find_edits(_row_settings(old), _row_settings(new)))
    if not edits:
        return
    conclusions = [
        *_compare_blocking(old.job, new.job),
        *_compare_when_it_runs(old.job, new.job),
        *_compare_size(old.job, new.job),
        *_excuse_unused_placeholders(old.job, new.job),
    ]
    if any(edit.is_under("image") for edit in edits):
        # `build` only chooses the image, so listing both would repeat one change.
        edits = [edit for edit in edits if not edit.is_under("build")]
    yield from classify(new.job.id, edits, conclusions, harmless.RECIPE)


def _row_settings(version: JobVersion) -> dict[str, Any]:
    """Return a row's settings by name, as text, lists and maps. Those that are not set are left out."""
    job = version.job
    project = version.revision.project
    settings: dict[str, Any] = {}
    for source in (job.recipe, job.block, job):
        for field in fields(source):
            if field.name not in _SKIPPED_FIELDS:
                settings[field.name] = getattr(source, field.name)

    if job.block.quarantine:
        settings["quarantine"] = vars(job.block.quarantine)
    settings["script"] = normalized_lines(job.recipe.script)
    settings["script_setup"] = normalized_lines(job.recipe.script_setup)
    settings["gpus"] = job.placeholders()["gpus"]  # as requested; a whole node may have more
    settings["whole_node_gpus"] = job.platform.whole_node_gpus

    accelerator = job.platform.accelerator
    if accelerator:
        settings["accelerator"] = accelerator.name
        settings["smi_name"] = accelerator.smi_name
    settings["cluster"] = job.platform.cluster
    settings["image"] = image_of(job, project, RunOptions())

    environment = project.config.environments.get(job.environment)
    if environment:
        settings["env"] = environment.env
    if job.fault:
        settings["cannot run"] = job.fault.message
    return _with_text_values(settings)


def _with_text_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings with every scalar as text, and without None and empty lists."""
    converted: dict[str, Any] = {}
    for name, value in settings.items():
        if value is None or value in ((), []):
            continue
        if isinstance(value, Mapping):
            converted[name] = _with_text_values(value)
        elif isinstance(value, (tuple, list)):
            converted[name] = [str(item) for item in value]
        else:
            converted[name] = str(value)
    return converted


def _compare_blocking(old: Job, new: Job) -> Iterator[Conclusion]:
    """Conclude that a job is weaker if `allow_failure` or a quarantine excuses its failure for longer."""
    keys = ("allow_failure", "quarantine")
    allowed_failure = is_true(old.block.allow_failure)
    allows_failure = is_true(new.block.allow_failure)
    quarantine = new.block.quarantine
    if allows_failure and old.blocking:
        yield weaker("allow_failure: its failure no longer blocks", *keys)
    elif allows_failure and not allowed_failure:
        yield weaker("allow_failure: it may now fail for good, not just during a quarantine", *keys)
    elif quarantine and (old.blocking or _is_quarantine_extended(old, new)):
        yield weaker(f"in quarantine: {quarantine}", *keys)
    else:
        yield not_weaker(*keys)


def _is_quarantine_extended(old: Job, new: Job) -> bool:
    """Return whether a quarantine that had an end now ends later, or never."""
    before = old.block.quarantine
    after = new.block.quarantine
    if not before or not before.until or not after:
        return False
    return after.until is None or after.until > before.until


def _compare_when_it_runs(old: Job, new: Job) -> Iterator[Conclusion]:
    """Conclude that a job is weaker if it runs in fewer pipelines. Other such edits are harmless."""
    yield not_weaker("skip", "requires", "cadence", "suites", "paths")
    if new.skip and not old.skip:
        yield weaker(f"skipped: {new.skip}", "skip", "requires")

    lost_cadences = only_in_first(old.cadence, new.cadence)
    if lost_cadences and old.scope == new.scope:
        yield weaker(f"no longer runs on the cadence {lost_cadences}", "cadence")

    left_suites = only_in_first(old.block.suites, new.block.suites)
    if left_suites:
        yield weaker(f"leaves the suite {left_suites}", "suites")
    joined_suites = only_in_first(new.block.suites, old.block.suites)
    if joined_suites:
        yield unknown(f"joins the suite {joined_suites}, and is left out wherever that is", "suites")

    # A job without `paths` runs for every change.
    old_paths = old.block.paths
    new_paths = new.block.paths
    if new_paths and (not old_paths or only_in_first(old_paths, new_paths)):
        yield weaker(f"--changed-since runs it only for {', '.join(new_paths)}", "paths")


def _compare_size(old: Job, new: Job) -> Iterator[Conclusion]:
    """Conclude that a job is weaker if it has fewer repeats, nodes, GPUs or tasks.

    More repeats are harmless. More ranks are not proven so, since they take other paths in the code.
    """
    if new.n_repeat < old.n_repeat:
        yield weaker(f"repeats {old.n_repeat} -> {new.n_repeat}", "n_repeat")
    else:
        yield not_weaker("n_repeat")

    if new.nodes < old.nodes:
        yield weaker(f"nodes {old.nodes} -> {new.nodes}", "nodes")

    old_total_gpus = old.nodes * old.gpus
    new_total_gpus = new.nodes * new.gpus
    if new_total_gpus < old_total_gpus and new.gpus < old.gpus:
        yield weaker(f"GPUs {old_total_gpus} -> {new_total_gpus}", "gpus", "whole_node_gpus")

    if new.tasks_per_node < old.tasks_per_node:
        yield weaker(f"tasks per node {old.tasks_per_node} -> {new.tasks_per_node}", "tasks_per_node")


def _excuse_unused_placeholders(old: Job, new: Job) -> Iterator[Conclusion]:
    """Conclude that a setting which only fills a placeholder is harmless if neither recipe uses that."""
    used_placeholders = old.recipe.placeholders | new.recipe.placeholders
    for key in ("name", "segment"):
        if key not in used_placeholders:
            yield not_weaker(key)
