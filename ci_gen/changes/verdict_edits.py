"""Compares how two versions of a test case are judged: their references, metrics and rules.

The patterns, such as `ENV_VARS/THROUGHPUT_START_STEP`, name the keys whose edits a conclusion accounts for.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.changes.edits import Edit, as_text, only_in_first
from ci_gen.changes.findings import Conclusion, not_weaker, unknown, weaker
from ci_gen.changes.looser_rules import compare_rules
from ci_gen.changes.revisions import JobVersion, row_key
from ci_gen.golden.read import load_golden
from ci_gen.plan import megatron
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.case_files import find_golden
from ci_gen.plan.options import RunOptions, cluster_of

# ci-gen reads these keys only to build the rules, so comparing the rules accounts for them.
_RULE_KEYS = ("CHECKS", "TOLERANCE_PCT", "ENV_VARS/THROUGHPUT_START_STEP")
_NONDETERMINISM_KEYS = (
    "DETERMINISTIC",
    "ENV_VARS/NVTE_ALLOW_NONDETERMINISTIC_ALGO",
    "ENV_VARS/NON_DETERMINSTIC_RESULTS",  # Megatron-LM spells it so.
)
_SKIP_COMPARISON_KEY = f"ENV_VARS/{megatron.SKIP_VARIABLE}"
# Each of these can make a test compare no values at all.
_NO_COMPARISON_KEYS = (
    "TEST_TYPE",
    _SKIP_COMPARISON_KEY,
    "ENV_VARS/ENABLE_LIGHTWEIGHT_MODE",
    "EXPECT_FAILURE",
    "TEST_EVALUATION",
)


def verdict_conclusions(
    old: JobVersion, new: JobVersion, old_case: Case, new_case: Case, edits: Sequence[Edit]
) -> Iterator[Conclusion]:
    """Yield what the `edits` to a job's test case mean for how its values are judged."""
    if old_case.not_compared and new_case.not_compared:
        # No rule applies. But a recipe's script may read these keys for itself, so their edits stay unknown.
        return
    # Whatever these keys loosen gets a conclusion of its own below.
    yield not_weaker(*_RULE_KEYS, "METRICS", "DETERMINISTIC")

    if new_case.not_compared:
        text = f"compares nothing: {new_case.not_compared}"
        yield weaker(text, *_NO_COMPARISON_KEYS, *_RULE_KEYS, "METRICS", "SAME_AS")
        return
    if old_case.not_compared:
        # It compared nothing, so any comparison is stricter.
        yield not_weaker(_SKIP_COMPARISON_KEY, "METRIC_SOURCE", "SAME_AS")
        if old_case.kind is TestType.SMOKE and new_case.kind in (TestType.REGULAR, TestType.CKPT_RESUME):
            yield not_weaker("TEST_TYPE")
        return

    old_golden = _golden_path(old, old_case)
    new_golden = _golden_path(new, new_case)
    yield from _compare_same_as(old, new, old_case, new_case)
    yield from _compare_golden_paths(old, new, new_case, old_golden, new_golden)
    for edit in edits:
        if edit.is_under("METRIC_SOURCE"):
            yield unknown(f"{edit.describe()}, so other values may be judged", edit)
    if edits or old_case.checks != new_case.checks:
        yield from _compare_metrics(old_case, new_case)
        yield from _compare_each_rule(old_case, new_case, new_golden, new.job.platform.name)


def _compare_same_as(
    old: JobVersion, new: JobVersion, old_case: Case, new_case: Case
) -> Iterator[Conclusion]:
    """Yield a conclusion if SAME_AS is edited, or if it now resolves to another row."""
    if old_case.same_as != new_case.same_as:
        yield unknown(f"SAME_AS: {_same_as_text(old_case)} -> {_same_as_text(new_case)}", "SAME_AS")
        return
    yield not_weaker("SAME_AS")

    if row_key(old.job) != row_key(new.job):
        return  # A renamed or moved row is expected to get another reference.
    before = old.reference
    after = new.reference
    if before and after and row_key(before) != row_key(after):
        yield unknown(f"compared with {after.id} in scope {after.scope}, no longer in scope {before.scope}")


def _same_as_text(case: Case) -> str:
    if not case.same_as:
        return "(not set)"
    return as_text(case.same_as)


def _compare_golden_paths(
    old: JobVersion, new: JobVersion, new_case: Case, old_golden: Path | None, new_golden: Path | None
) -> Iterator[Conclusion]:
    """Yield a conclusion if the job now reads another golden file, or none.

    Changes to the values in one file are left to `golden diff`.
    """
    if old_golden is None or new_case.same_as:
        return
    if new_golden is None:
        # A job that needs a golden fails without one, which is not weaker.
        if not new_case.needs_golden:
            yield weaker(f"no longer compared with {old_golden.name}")
        return

    old_path = old.path_of(old_golden)
    new_path = new.path_of(new_golden)
    if old_path == new_path or old_golden.read_bytes() == new_golden.read_bytes():
        return
    if old_golden.name == new_golden.name:
        yield unknown(f"compared with {new_path}, no longer with {old_path}")
    else:
        yield unknown(f"compared with {new_golden.name}, no longer with {old_golden.name}")


def _compare_metrics(old: Case, new: Case) -> Iterator[Conclusion]:
    """Conclude that a test is weaker if it judges fewer metrics, or becomes nondeterministic."""
    lost_metrics = only_in_first(old.checks.metrics, new.checks.metrics)
    if lost_metrics:
        yield weaker(f"no longer judges {lost_metrics}", "METRICS", "MODE", "CHECKS")
    if new.checks.approximate and not old.checks.approximate:
        yield weaker("counts as nondeterministic, so its repeats may differ", *_NONDETERMINISM_KEYS)


def _compare_each_rule(old: Case, new: Case, golden: Path | None, platform: str) -> Iterator[Conclusion]:
    """Yield a conclusion for each metric of both versions whose rule is not proven at least as strict.

    `golden` is the file that the new version reads on `platform`.
    """
    for metric in old.checks.metrics:
        if metric not in new.checks.metrics:
            continue
        if _can_fail_test(metric, old) and not _can_fail_test(metric, new):
            yield weaker(f"no longer judges {metric}: with SAME_AS, CHECKS must name it", *_RULE_KEYS)
            continue

        old_rule = old.checks.rule(metric)
        new_rule = new.checks.rule(metric)
        if old_rule == new_rule:
            continue
        changes = compare_rules(old_rule, new_rule, _has_noise_band(golden, platform, metric))
        text = f"{metric}: " + "; ".join([*changes.looser, *changes.unproven])
        if changes.looser:
            yield weaker(text, *_RULE_KEYS)
        elif changes.unproven:
            yield unknown(text, *_RULE_KEYS)


def _can_fail_test(metric: str, case: Case) -> bool:
    """Return whether one of a test's metrics is judged. With SAME_AS, some are only reported."""
    return not case.same_as or case.checks.applies_between_jobs(metric)


def _golden_path(version: JobVersion, case: Case) -> Path | None:
    """Return the golden file that a job reads on its default cluster, if there is one."""
    cluster = cluster_of(version.job, version.revision.project.config, RunOptions())
    return find_golden(version.job, case.folder, cluster)


def _has_noise_band(golden_path: Path | None, platform: str, metric: str) -> bool:
    """Return whether a golden has a noise band for the metric. A missing or invalid golden has none."""
    if golden_path is None:
        return False
    try:
        golden = load_golden(golden_path, platform)
        return metric in golden.metric_names and golden.is_calibrated(metric)
    except InputError:
        return False
