"""What a change does to make the tests check less. In doubt, an edit is listed."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import as_texts
from ci_gen.changes.jobs import JobChange, Revision
from ci_gen.changes.looser_rules import looser
from ci_gen.clusters.settings import Cluster
from ci_gen.golden.read import load_golden
from ci_gen.plan.case import Case
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.resolved import comparable_settings

Found = tuple[str, str]  # the job or file, and what happens to it

_ALIKE = 0.6  # the share of its settings that a job keeps under another name
# GitLab keywords that decide whether a job runs, what it runs, or whether its failure counts.
_GATING = re.compile(r"\b(allow_failure|when|rules|only|except|script|extends|include|workflow)\b")
_OUTPUT = re.compile(r"OUTPUT_PATH|TENSORBOARD_PATH")
_EXCUSE = re.compile(r"(?:\|\| *(?:[\w/]*\btrue\b|:|echo\b)|; *true\b|\bexit 0\b|\bset \+e\b)")


def checks_less(old: Revision, new: Revision, changes: Sequence[JobChange]) -> Iterator[Found]:
    yield from (("ci-gen.yaml", text) for text in _of_config(old.project.config, new.project.config))
    moved_to: dict[str, list[str]] = {}
    for change in (change for change in changes if change.before is None):
        moved_to.setdefault(change.job.id, []).append(change.job.scope)
    still_defined = {(job.id, job.scope) for job in new.project.jobs}
    for change in changes:
        job = change.job
        if change.before and change.after:
            yield from ((job.id, text) for text in _of_job(change.before, change.after, old, new))
        elif change.before and (job.id, job.scope) in still_defined:
            yield job.id, f"switched off in scope {job.scope}"
        elif change.before and job.id in moved_to:
            yield job.id, f"moved from scope {job.scope} to {', '.join(moved_to[job.id])}"
        elif change.before:
            yield job.id, f"removed from scope {job.scope}"
    for before, after in _successors(old, new, changes):
        note = f" (held against {before.id}, which it seems to replace)" * (before.id != after.id)
        yield from ((after.id, text + note) for text in _of_job(before, after, old, new))


def _successors(old: Revision, new: Revision, changes: Sequence[JobChange]) -> Iterator[tuple[Job, Job]]:
    """Each removed row with the added ones that are most like it, so that a new name hides nothing."""

    def settings(job: Job, revision: Revision) -> set[tuple[str, str]]:
        return set(comparable_settings(job, revision.project, revision.cases, RunOptions()).items())

    removed = [change.job for change in changes if change.after is None]
    added = [(change.job, settings(change.job, new)) for change in changes if removed and not change.before]
    for before in removed if added else ():
        then = settings(before, old)
        place, test = (before.environment, before.platform.name), (before.model, before.test_case)
        near = (
            [(job, now) for job, now in added if job.id == before.id]
            or [(job, now) for job, now in added if (job.environment, job.platform.name) == place]
            or [(job, now) for job, now in added if (job.model, job.test_case) == test]
        )
        likeness = [(len(then & now) / len(then), -len(now)) for _, now in near]
        best = max(likeness, default=(0, 0))
        for (after, _), one in zip(near, likeness, strict=True):
            if one == best and (best[0] >= _ALIKE or after.id == before.id):
                yield before, after


def _of_config(old: Config, new: Config) -> Iterator[str]:
    def lint_ignores(config: Config) -> tuple[str, ...]:
        return as_texts((config.document.get("lint") or {}).get("ignore"))

    if added := _lacking(new.untested_paths, old.untested_paths):
        yield f"untested_paths gains {added}"
    if added := _lacking(lint_ignores(new), lint_ignores(old)):
        yield f"lint now ignores {added}"
    for name in {**old.scopes, **new.scopes}:
        if old.scope(name).canonical != new.scope(name).canonical:
            yield f"scope {name} now stands for {new.scope(name).canonical}, not {old.scope(name).canonical}"
    then, now = (dict(flattened("", _sections(one, "gitlab", "reuse"))) for one in (old, new))
    for name in {**then, **now}:
        before, after = then.get(name), now.get(name)
        # Taking a keyword away is harmless, unless it was what overrode a wider 'allow_failure'.
        is_looser = before == "false" if after is None else after != "false"
        if before != after and is_looser and (_GATING.search(name) or name.startswith("reuse")):
            yield f"{name}: {after or '(not set)'}"
    then = pipeline_settings(old)
    for name, lines in pipeline_settings(new).items():
        if len(_EXCUSE.findall(lines)) > len(_EXCUSE.findall(then.get(name, ""))) and not _GATING.search(
            name
        ):
            yield f"{name} may now end a job early, or hide its failure: {lines}"


def _of_job(before: Job, after: Job, old: Revision, new: Revision) -> Iterator[str]:
    then, now = before.block.quarantine, after.block.quarantine
    if now and (before.blocking or (then and then.until and (not now.until or now.until > then.until))):
        yield f"in quarantine: {now}"
    elif before.blocking and not after.blocking:
        yield "allow_failure: its failure no longer blocks"
    if after.skip and not before.skip:
        yield f"skipped: {after.skip}"
    if after.n_repeat < before.n_repeat:
        yield f"repeats {before.n_repeat} -> {after.n_repeat}"
    if after.nodes * after.gpus < before.nodes * before.gpus:
        yield f"GPUs {before.nodes * before.gpus} -> {after.nodes * after.gpus}"
    if before.scope == after.scope and (lost := _lacking(before.cadence, after.cadence)):
        yield f"no longer runs on the cadence {lost}"
    if lost := _lacking(before.block.suites, after.block.suites):
        yield f"leaves the suite {lost}"
    if after.block.paths and (not before.block.paths or _lacking(before.block.paths, after.block.paths)):
        yield f"--changed-since runs it only for {', '.join(after.block.paths)}"
    yield from _of_cluster(
        *(cluster_of(job, one.project.config, RunOptions()) for job, one in ((before, old), (after, new)))
    )
    if excuses := _excuses(after) - _excuses(before):
        yield f"its command may now hide a failure: {', '.join(excuses)}"
    was, case = old.case(before), new.case(after)
    if not was or not case:
        return  # it could not run, or cannot now
    if was.not_compared:
        yield from _of_logs(was, case)
    elif case.not_compared:
        yield f"compares nothing: {case.not_compared}"
    else:
        goldens = _golden(before, was, old), _golden(after, case, new)
        yield from _of_reference(was, case, *goldens)
        yield from _of_metrics(was, case, goldens[1], after.platform.name)
        yield from _of_logs(was, case)


def _excuses(job: Job) -> Counter[str]:
    return Counter(_EXCUSE.findall(job.recipe.command or job.recipe.script or ""))


def _of_cluster(old: Cluster, new: Cluster) -> Iterator[str]:
    if old.common.check_hardware and not new.common.check_hardware:
        yield "its GPUs are no longer checked"
    if added := _lacking(*(as_texts(one.settings.get("fault_signatures")) for one in (new, old))):
        yield f"a crash is now retried if its log has {added}"


def _of_reference(was: Case, case: Case, old_golden: Path | None, golden: Path | None) -> Iterator[str]:
    if was.same_as != case.same_as:
        yield f"SAME_AS {json.dumps(was.same_as or None)} -> {json.dumps(case.same_as or None)}"
    elif old_golden and not golden and not case.needs_golden and not case.same_as:
        yield f"no longer held against {old_golden.name}"
    elif (
        old_golden
        and golden
        and golden.name != old_golden.name
        and old_golden.with_name(golden.name).exists()
    ):
        yield f"held against {golden.name}, no longer against {old_golden.name}"
    if was.kind.resumes and not case.kind.resumes:
        yield f"no longer resumes: TEST_TYPE {was.kind.value} -> {case.kind.value}"
    elif was.kind.resumes and _resumed_steps(case) < _resumed_steps(was):
        yield f"steps after resuming {_resumed_steps(was)} -> {_resumed_steps(case)}"
    if was.train_steps and (case.train_steps or 0) < was.train_steps:
        yield f"steps {was.train_steps} -> {case.train_steps or 'not stated'}"
    if case.own_repeats and case.own_repeats < (was.own_repeats or case.own_repeats + 1):
        yield f"N_REPEAT {was.own_repeats or 'not set'} -> {case.own_repeats}"


def _of_metrics(was: Case, case: Case, golden: Path | None, platform: str) -> Iterator[str]:
    old, new = was.checks, case.checks
    if lost := _lacking(old.metrics, new.metrics):
        yield f"no longer judges {lost}"
    if new.approximate and not old.approximate:
        yield "counts as nondeterministic, so its repeats may differ"
    if old.source != new.source:
        yield "METRIC_SOURCE changed, so other values may be judged"
    for metric in (name for name in old.metrics if name in new.metrics and old.rule(name) != new.rule(name)):
        if ways := list(looser(old.rule(metric), new.rule(metric), _has_band(golden, platform, metric))):
            yield f"{metric}: {'; '.join(ways)}"


def _of_logs(was: Case, case: Case) -> Iterator[str]:
    """The checks that need no metric."""
    steps = {step.name: step for step in case.steps}
    for step in was.steps:
        if step.name not in steps and len(was.steps) > 1:
            yield f"the step '{step.name}' is gone"
        elif lost := _lacking(step.expect_log, steps.get(step.name, case.judged_step).expect_log):
            yield f"no longer expects in its log: {lost}"
    if was.after_script and case.after_script != was.after_script:
        yield f"AFTER_SCRIPT {'changed' if case.after_script else 'is gone'}"
    elif case.after_script != was.after_script and _OUTPUT.search(case.after_script or ""):
        yield "a new AFTER_SCRIPT can rewrite the values that are judged"
    if was.not_compared and was.expected_failure != case.expected_failure and case.not_compared:
        yield "EXPECT_FAILURE changed"


def _resumed_steps(case: Case) -> int:
    return (case.train_steps or 0) - (case.resume_step or 0)


def _golden(job: Job, case: Case, revision: Revision) -> Path | None:
    return find_golden(job, case.folder, cluster_of(job, revision.project.config, RunOptions()))


def _has_band(golden: Path | None, platform: str, metric: str) -> bool:
    try:
        loaded = golden and load_golden(golden, platform)
        return bool(loaded and metric in loaded.metric_names and loaded.is_calibrated(metric))
    except InputError:
        return False


def _lacking(these: Sequence[str], those: Sequence[str]) -> str:
    return ", ".join(item for item in these if item not in those)


def _sections(config: Config, *names: str) -> dict[str, Any]:
    return {name: config.document[name] for name in names if config.document.get(name)}


def flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from flattened(f"{name}.{key}" if name else key, item)
    else:
        yield name, value if isinstance(value, str) else json.dumps(value)


def pipeline_settings(config: Config) -> dict[str, str]:
    return dict(flattened("", _sections(config, "install", "gitlab", "github")))
