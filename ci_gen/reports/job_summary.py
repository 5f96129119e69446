"""What there is to say about one job, in plain lines that each format lays out in its own way."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.base.text import some
from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.reports.escaping import duration, gpu_hours, one_line, table_line, tail
from ci_gen.reports.outcome import Outcome, is_red
from ci_gen.reports.verdict_text import REFERENCE_NAMES, failure_lines
from ci_gen.results.result import Attempt, Result, Status

_TABLES = 3  # further failed metrics get a line each
_NAMED_METRICS = 6
_COMPUTED_KINDS = {kind.value for kind in MetricKind if kind.is_numerics}
_WITHIN_JOB = (Against.UNINTERRUPTED_RUN, Against.FIRST_REPEAT)


@dataclass(frozen=True)
class MetricOverRepeats:
    """One metric held against one reference, over all repeats."""

    metric: str
    against: Against
    repeats: tuple[tuple[int, MetricVerdict], ...]

    @property
    def failed_repeats(self) -> list[int]:
        return [repeat for repeat, verdict in self.repeats if not verdict.passed]

    @property
    def telling(self) -> MetricVerdict:
        """The first repeat that failed, or else the first."""
        return next((verdict for _, verdict in self.repeats if not verdict.passed), self.repeats[0][1])

    @property
    def sentence(self) -> str:
        return f"{self.metric} {self.telling.summary}"

    @property
    def where(self) -> str:
        """Which repeats failed, and against what, unless that goes without saying."""
        failed = self.failed_repeats
        is_said = self.against is Against.GOLDEN or self.against.words in self.telling.summary
        parts = [] if is_said else [f"against {self.against.words}"]
        if len(failed) == self.repeats[-1][0] > 1:
            parts.append(f"in all {len(failed)} repeats")
        elif failed and self.repeats[-1][0] > 1:
            parts.append(f"in repeat{'s' * (len(failed) > 1)} {', '.join(map(str, failed))}")
        return ", ".join(parts)


def comparisons(result: Result) -> list[MetricOverRepeats]:
    """Failed ones first, in the order in which they were found."""
    found: dict[tuple[str, Against], list[tuple[int, MetricVerdict]]] = {}
    for verdict in result.verdicts:
        for metric in verdict.failures:
            found.setdefault((metric.metric, verdict.against), [])
    for verdict in result.verdicts:
        for metric in verdict.metrics:
            found.setdefault((metric.metric, verdict.against), []).append((verdict.repeat, metric))
    return [
        MetricOverRepeats(metric, against, tuple(repeats)) for (metric, against), repeats in found.items()
    ]


def reason(result: Result) -> str:
    """One line. For a pass, it says what was compared, or that nothing was."""
    outcome = Outcome.of(result)
    if outcome is Outcome.PASSED and result.verdicts:
        return one_line(_what_matched(result))
    if outcome is Outcome.NOT_COMPARED and not result.reason:
        return "ran to its end, but nothing was compared"
    return one_line(result.reason) or (cause_words(result) if is_red(result) else "")


def cause_words(event: Result | Attempt) -> str:
    return event.cause.words if event.cause else ""


def excuse(result: Result) -> str:
    """Why the job does not block, if that is worth saying."""
    if result.quarantine is not None:
        return one_line(f"quarantined: {result.quarantine}")
    return "allowed to fail" if is_red(result) and not result.blocking else ""


def evidence(result: Result) -> list[str]:
    """The table around the first bad step of each failed metric."""
    failed = [comparison for comparison in comparisons(result) if comparison.failed_repeats]
    # The one that the reason speaks of goes right under it.
    failed.sort(key=lambda comparison: comparison.sentence not in result.reason)
    lines = []
    for number, comparison in enumerate(failed):
        sentence = comparison.sentence
        if number or sentence not in result.reason:
            lines.append(f"{sentence} ({comparison.where})" if comparison.where else sentence)
        if number < _TABLES:
            lines += [f"  {line}" for line in failure_lines(comparison.telling, comparison.against)]
        if not number and sentence in result.reason and len(comparison.failed_repeats) > 1:
            lines.append(f"  it failed {comparison.where}")
    return [table_line(line) for line in lines]


def log_lines(result: Result, count: int) -> list[str]:
    """The end of the log, where the numbers do not explain the failure."""
    explained = result.status in (Status.FAILED, Status.OUT_OF_DATE) or not is_red(result)
    failures = [metric for verdict in result.verdicts for metric in verdict.failures]
    if any(metric.finding is Finding.INCOMPLETE and not metric.points for metric in failures):
        explained = False  # a metric is missing, as when the trainer gave up before its first step
    return [] if explained else tail(result.log_tail, count)


def attempt_lines(result: Result) -> list[str]:
    """Return a line for each of several attempts, unless they only confirmed a timing, which has a note."""
    if all(attempt.cause.is_of_the_numbers for attempt in result.attempts[:-1]):
        return []
    return [one_line(_attempt_line(attempt)) for attempt in result.attempts]


def notes(result: Result) -> list[str]:
    """Where repeats say the same thing with other figures, one speaks for all."""
    said = [("", note) for verdict in result.verdicts for note in verdict.notes]
    for one in comparisons(result):
        verdicts = (one.telling, *(verdict for _, verdict in one.repeats))
        said += ((one.metric, note) for verdict in verdicts for note in verdict.notes)
    by_wording: dict[tuple[str, str], str] = {}
    for metric, note in said:
        wording = re.sub(r"(?<![\w'])[\d.,]+", "0", note) if metric else note
        by_wording.setdefault((metric, wording), note)
    metrics: dict[str, list[str]] = {note: [] for note in (*result.notes, *by_wording.values())}
    for (metric, _), note in by_wording.items():
        if metric and not re.search(rf"(?<!\w){re.escape(metric)}(?!\w)", note):
            metrics[note].append(metric)
    return [one_line(f"{some(names, 3)}: {note}" if names else note) for note, names in metrics.items()]


def has_wide_band(result: Result) -> bool:
    return any(metric.wide_band for verdict in result.verdicts for metric in verdict.metrics)


def rules(result: Result) -> str:
    """Which rule each metric got, since its kind may have been told from its name."""
    by_metric: dict[str, str] = {}
    for one in sorted(comparisons(result), key=lambda one: one.against in _WITHIN_JOB):
        if rule := next((verdict.kind_and_rule for _, verdict in one.repeats if verdict.rule), ""):
            by_metric.setdefault(one.metric, rule)
    by_rule: dict[str, list[str]] = {}
    for metric, rule in by_metric.items():
        by_rule.setdefault(rule, []).append(metric)
    return one_line(", ".join(f"{some(names, _NAMED_METRICS)} ({rule})" for rule, names in by_rule.items()))


def reference_name(result: Result, against: Against) -> str:
    """Short, for a plot's legend."""
    if not result.against or against not in (Against.BASE, Against.REFERENCE_JOB):
        return REFERENCE_NAMES[against]
    return one_line(f"base {result.against[:10]}" if against is Against.BASE else result.against)


def provenance(result: Result) -> list[str]:
    """Where the two sides came from, unless they are a fresh run and its golden."""
    lines = []
    if result.against and "/" in result.against:
        lines.append(f"held against the reference job {result.against}")
    elif result.against:
        own = result.commit[:10] + " with edits" * result.dirty if result.commit else "this checkout"
        lines.append(f"{own} held against the base {result.against[:10]}")
    if result.reused_from is not None:
        saved = f", which saved {gpu_hours(result.saved_gpu_hours)}" if result.saved_gpu_hours else ""
        lines.append(f"reused the values of run {result.reused_from}{saved}")
    return list(map(one_line, lines))


def reuse_mark(result: Result) -> str:
    """For a job that is only named."""
    return "" if result.reused_from is None else one_line(f"(reused from run {result.reused_from})")


def accept(result: Result) -> str | None:
    return None if result.against else result.accept


def explain_command(result: Result) -> str | None:
    """Return the command that finds the cause, for a job whose trainer computed other numbers."""
    has_other_numbers = any(
        metric.finding in (Finding.MISMATCH, Finding.NOT_FINITE)
        and metric.kind in _COMPUTED_KINDS
        and verdict.against is not Against.REFERENCE_JOB
        for verdict in result.verdicts
        for metric in verdict.failures
    )
    if result.status is not Status.FAILED or not has_other_numbers:
        return None
    return shlex.join(["ci-gen", "explain", *shlex.split(result.reproduce)[2:]])


def commands(result: Result) -> list[tuple[str, str]]:
    """What to type next, each with its label."""
    offered = [
        ("reproduce:", result.reproduce),
        ("why?", explain_command(result)),
        ("intended?", accept(result)),
    ]
    if result.status is Status.OUT_OF_DATE:
        offered = [("run again:", result.reproduce)]
    if not is_red(result):
        offered = [("calibrate:", accept(result))]
    return [(label, one_line(command)) for label, command in offered if command]


def _what_matched(result: Result) -> str:
    names: dict[str, dict[str, None]] = {}
    has_no_golden = result.golden is None and (result.against or result.attempts)
    for one in comparisons(result):
        if one.telling.rule != "not judged":
            is_bounded = one.telling.only_bounds or (one.against is Against.GOLDEN and has_no_golden)
            names.setdefault("the bounds" if is_bounded else one.against.words, {})[one.metric] = None
    if len(names) > 1:
        names.pop(Against.FIRST_REPEAT.words, None)  # the count of repeats says as much
    references: dict[str, list[str]] = {}
    for reference, metrics in names.items():
        named = ", ".join(metrics) if len(metrics) <= _NAMED_METRICS else counted(len(metrics), "metric")
        references.setdefault(named, []).append(reference)
    text = "; ".join(f"{named} matched {' and '.join(places)}" for named, places in references.items())
    repeats = (
        len({verdict.repeat for verdict in result.verdicts} - {0}) or result.n_repeat
    )  # 0 stands for all
    if repeats > 1:
        text = f"{text} in {repeats} repeats"
    was_retried = any(attempt.cause.is_cluster_fault for attempt in result.attempts)
    return f"{text}, after a retry" if was_retried else text


def _attempt_line(attempt: Attempt) -> str:
    where = f" on {', '.join(attempt.nodes)}" if 0 < len(attempt.nodes) <= 4 else ""
    detail = f": {attempt.detail}" if attempt.detail else ""
    took = duration(attempt.run_seconds)
    return f"attempt {attempt.number}: {cause_words(attempt)} after {took}{where}{detail}"
