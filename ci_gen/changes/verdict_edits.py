"""Compares how two versions of a test case are judged: their references, metrics and rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.changes.edits import Edit, as_text, lacking
from ci_gen.changes.findings import Conclusion, not_weaker, unknown, weaker
from ci_gen.changes.jobs import JobVersion
from ci_gen.changes.looser_rules import compare_rules
from ci_gen.golden.read import load_golden
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.options import RunOptions, cluster_of

# ci-gen reads these keys only to build the rules, so comparing the rules accounts for them.
_RULES = ("CHECKS", "TOLERANCE_PCT", "ENV_VARS/THROUGHPUT_START_STEP")
_NONDETERMINISM = (
    "DETERMINISTIC",
    "ENV_VARS/NVTE_ALLOW_NONDETERMINISTIC_ALGO",
    "ENV_VARS/NON_DETERMINSTIC_RESULTS",
)
_SKIPPING = (f"ENV_VARS/{megatron.SKIP_VARIABLE}", "ENV_VARS/ENABLE_LIGHTWEIGHT_MODE")
_EXPECTING_FAILURE = ("EXPECT_FAILURE", "TEST_EVALUATION")


def verdict_conclusions(
    old: JobVersion, new: JobVersion, was: Case, case: Case, edits: Sequence[Edit]
) -> Iterator[Conclusion]:
    if was.not_compared and case.not_compared:
        return  # no rule is in force, but a recipe's script may read these keys for itself
    yield not_weaker(*_RULES, "METRICS", "DETERMINISTIC")
    if case.not_compared:
        causes = ("TEST_TYPE", *_SKIPPING, *_EXPECTING_FAILURE)
        yield weaker(f"compares nothing: {case.not_compared}", *causes, *_RULES, "METRICS", "SAME_AS")
    elif was.not_compared:
        yield not_weaker(f"ENV_VARS/{megatron.SKIP_VARIABLE}", "METRIC_SOURCE", "SAME_AS")
        if was.kind is TestType.SMOKE and case.kind in (TestType.REGULAR, TestType.CKPT_RESUME):
            yield not_weaker("TEST_TYPE")
    else:
        golden = _golden(new, case)
        yield from _reference(old, new, was, case)
        yield from _golden_file(old, new, case, _golden(old, was), golden)
        for edit in edits:
            if edit.is_under("METRIC_SOURCE"):
                yield unknown(f"{edit.describe()}, so other values may be judged", edit)
        if edits or was.checks != case.checks:
            yield from _metrics(was, case)
            yield from _rules(was, case, golden, new.job.platform.name)


def _reference(old: JobVersion, new: JobVersion, was: Case, case: Case) -> Iterator[Conclusion]:
    """Compare the jobs that SAME_AS names."""
    if was.same_as != case.same_as:
        axes = [as_text(one.same_as) if one.same_as else "(not set)" for one in (was, case)]
        yield unknown(f"SAME_AS: {axes[0]} -> {axes[1]}", "SAME_AS")
        return
    yield not_weaker("SAME_AS")
    before, after = old.reference, new.reference
    is_same_row = (old.job.id, old.job.scope) == (new.job.id, new.job.scope)
    if before and after and is_same_row and (before.id, before.scope) != (after.id, after.scope):
        yield unknown(f"compared with {after.id} in scope {after.scope}, no longer in scope {before.scope}")


def _golden_file(
    old: JobVersion, new: JobVersion, case: Case, old_golden: Path | None, golden: Path | None
) -> Iterator[Conclusion]:
    """Compare which golden is read. Its values are the subject of `golden diff`."""
    if old_golden is None or case.same_as:
        return
    if golden is None:
        if not case.needs_golden:  # otherwise the job fails
            yield weaker(f"no longer compared with {old_golden.name}")
        return
    old_name, name = old.path_of(old_golden), new.path_of(golden)
    if old_name == name or old_golden.read_bytes() == golden.read_bytes():
        return
    if old_golden.name != golden.name:
        old_name, name = old_golden.name, golden.name
    yield unknown(f"compared with {name}, no longer with {old_name}")


def _metrics(was: Case, case: Case) -> Iterator[Conclusion]:
    old, new = was.checks, case.checks
    if lost := lacking(old.metrics, new.metrics):
        yield weaker(f"no longer judges {lost}", "METRICS", "MODE", "CHECKS")
    if new.approximate and not old.approximate:
        yield weaker("counts as nondeterministic, so its repeats may differ", *_NONDETERMINISM)


def _rules(was: Case, case: Case, golden: Path | None, platform: str) -> Iterator[Conclusion]:
    old, new = was.checks, case.checks
    for metric in old.metrics:
        if metric not in new.metrics:
            continue
        was_judged = not was.same_as or old.applies_between_jobs(metric)
        is_judged = not case.same_as or new.applies_between_jobs(metric)
        if was_judged and not is_judged:
            yield weaker(f"no longer judges {metric}: with SAME_AS, CHECKS must name it", *_RULES)
        elif old.rule(metric) != new.rule(metric):
            has_band = _has_band(golden, platform, metric)
            looser, unproven = compare_rules(old.rule(metric), new.rule(metric), has_band)
            if looser:
                yield weaker(f"{metric}: {'; '.join([*looser, *unproven])}", *_RULES)
            elif unproven:
                yield unknown(f"{metric}: {'; '.join(unproven)}", *_RULES)


def _golden(version: JobVersion, case: Case) -> Path | None:
    cluster = cluster_of(version.job, version.revision.project.config, RunOptions())
    return find_golden(version.job, case.folder, cluster)


def _has_band(golden: Path | None, platform: str, metric: str) -> bool:
    if golden is None:
        return False
    try:
        loaded = load_golden(golden, platform)
        return metric in loaded.metric_names and loaded.is_calibrated(metric)
    except InputError:
        return False
