"""Describes one job's result in plain lines of text, which each report format then lays out."""

from __future__ import annotations

from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some
from ci_gen.compare.verdict import Against, Finding, MetricVerdict
from ci_gen.reports.escaping import format_gpu_hours, format_seconds, indented_line, log_tail, one_line
from ci_gen.reports.outcome import Outcome, is_red
from ci_gen.reports.verdict_text import REFERENCE_NAMES, failure_lines
from ci_gen.results.result import Attempt, Cause, Result, Status

_MAX_TABLES = 3  # further failed metrics get one line each
_MAX_NAMED_METRICS = 6
_MAX_NAMED_NODES = 4
_WITHIN_JOB = (Against.UNINTERRUPTED_RUN, Against.FIRST_REPEAT)


@dataclass(frozen=True)
class MetricOverRepeats:
    """The verdicts on one metric, compared with one reference, in all of a job's repeats."""

    metric: str
    against: Against
    repeats: tuple[tuple[int, MetricVerdict], ...]  # each with its number; 0 stands for all repeats together

    @property
    def failed_repeats(self) -> list[int]:
        """The numbers of the repeats in which the metric failed."""
        return [number for number, verdict in self.repeats if not verdict.passed]

    @property
    def representative(self) -> MetricVerdict:
        """The verdict to show: that of the first repeat that failed, or else of the first repeat."""
        for _, verdict in self.repeats:
            if not verdict.passed:
                return verdict
        return self.repeats[0][1]

    @property
    def sentence(self) -> str:
        """The metric's name and its verdict, such as "lm loss left its noise band at step 31"."""
        return f"{self.metric} {self.representative.summary}"

    @property
    def which_repeats(self) -> str:
        """Words such as "in repeats 2, 3" if only some repeats failed. Empty if the repeats agree."""
        failed = self.failed_repeats
        if not failed or len(failed) == len(self.repeats) or failed == [0]:
            return ""
        noun = "repeats" if len(failed) > 1 else "repeat"
        return f"in {noun} {', '.join(map(str, failed))}"

    @property
    def where(self) -> str:
        """Which repeats failed and against which reference, as far as the sentence leaves that open."""
        parts = []
        names_reference = self.against is Against.GOLDEN or self.representative.names_reference
        if not names_reference:
            parts.append(f"against {self.against.words}")
        if self.which_repeats:
            parts.append(self.which_repeats)
        return ", ".join(parts)


def comparisons(result: Result) -> list[MetricOverRepeats]:
    """Return the job's verdicts by metric and reference, with the failed ones first."""
    repeats_of: dict[tuple[str, Against], list[tuple[int, MetricVerdict]]] = {}
    # The first pass only fixes the order.
    for verdict in result.verdicts:
        for metric in verdict.failures:
            repeats_of.setdefault((metric.metric, verdict.against), [])
    for verdict in result.verdicts:
        for metric in verdict.metrics:
            repeats_of.setdefault((metric.metric, verdict.against), []).append((verdict.repeat, metric))
    return [
        MetricOverRepeats(metric, against, tuple(repeats))
        for (metric, against), repeats in repeats_of.items()
    ]


def failed_comparisons(result: Result) -> list[MetricOverRepeats]:
    """Return the comparisons that failed. The one that the job's reason describes comes first."""
    failed = [comparison for comparison in comparisons(result) if comparison.failed_repeats]
    main = _main_failure(result)
    failed.sort(key=lambda comparison: (comparison.metric, comparison.against) != main)
    return failed


def _main_failure(result: Result) -> tuple[str, Against] | None:
    """Return the metric and reference that the job's reason describes, if it describes a metric at all."""
    if result.cause not in (Cause.WRONG_NUMBERS, Cause.NOT_REPRODUCIBLE, Cause.MISSING_GOLDEN):
        return None
    for verdict in result.verdicts:
        if result.cause is Cause.NOT_REPRODUCIBLE and verdict.against is not Against.FIRST_REPEAT:
            continue
        if verdict.failures:
            return verdict.worst_failure.metric, verdict.against
    return None


def reason(result: Result) -> str:
    """Return one line that says why the job is red. For a pass it says what was compared."""
    outcome = Outcome.of(result)
    if outcome is Outcome.PASSED and result.verdicts:
        return one_line(_describe_pass(result))
    if result.reason:
        return one_line(result.reason)
    if outcome is Outcome.NOT_COMPARED:
        return "ran to its end, but nothing was compared"
    if is_red(result) and result.cause:
        return result.cause.words
    return ""


def why_not_blocking(result: Result) -> str:
    """Return why the job cannot fail the pipeline, or an empty string if that needs no saying."""
    if result.quarantine is not None:
        return one_line(f"quarantined: {result.quarantine}")
    if is_red(result) and not result.blocking:
        return "allowed to fail"
    return ""


def evidence(result: Result) -> list[str]:
    """Return, for each failed metric, a sentence and the table of values around its first bad step."""
    main = _main_failure(result)
    lines = []
    not_finite = set()
    tables = 0
    for comparison in failed_comparisons(result):
        verdict = comparison.representative
        if verdict.finding is Finding.NOT_FINITE:
            if comparison.metric in not_finite:
                continue  # a NaN is the same NaN, whichever reference it is compared with
            not_finite.add(comparison.metric)

        # The job's reason has already said the sentence of the main failure.
        is_main = (comparison.metric, comparison.against) == main
        if not is_main and comparison.where:
            lines.append(f"{comparison.sentence} ({comparison.where})")
        elif not is_main:
            lines.append(comparison.sentence)

        if tables < _MAX_TABLES:
            lines += [f"  {line}" for line in failure_lines(verdict, comparison.against)]
            tables += 1
        if is_main and comparison.which_repeats and len(comparison.failed_repeats) > 1:
            lines.append(f"It failed {comparison.which_repeats}, and passed in the others.")
    return [indented_line(line) for line in lines]


def log_lines(result: Result, count: int) -> list[str]:
    """Return the last lines of a red job's log, unless the numbers already explain the failure."""
    if not is_red(result):
        return []
    if result.status in (Status.FAILED, Status.OUT_OF_DATE) and not _lacks_a_metric(result):
        return []
    return log_tail(result.log_tail, count)


def _lacks_a_metric(result: Result) -> bool:
    """Say whether a metric is missing altogether, as when the trainer gave up before its first step."""
    for verdict in result.verdicts:
        for metric in verdict.failures:
            if metric.finding is Finding.INCOMPLETE and not metric.points:
                return True
    return False


def attempt_lines(result: Result) -> list[str]:
    """Return a line for each of several attempts, unless they only confirmed a timing, which has a note."""
    earlier_attempts = result.attempts[:-1]
    if all(attempt.cause.is_failed_check for attempt in earlier_attempts):
        return []
    return [one_line(_describe_attempt(attempt)) for attempt in result.attempts]


def _describe_attempt(attempt: Attempt) -> str:
    line = f"attempt {attempt.number}: {attempt.cause.words} after {format_seconds(attempt.run_seconds)}"
    if 0 < len(attempt.nodes) <= _MAX_NAMED_NODES:
        line += f" on {', '.join(attempt.nodes)}"
    if attempt.detail:
        line += f": {attempt.detail}"
    return line


def notes(result: Result) -> list[str]:
    """Return the job's notes. A note that several metrics share appears once, after their names."""
    metrics_of: dict[str, list[str]] = {note: [] for note in result.notes}
    for verdict in result.verdicts:
        for note in verdict.notes:
            metrics_of.setdefault(note, [])
    for comparison in comparisons(result):
        for _, metric in comparison.repeats:
            for note in metric.notes:
                names = metrics_of.setdefault(note, [])
                if metric.metric not in names:
                    names.append(metric.metric)

    lines = []
    for note, names in metrics_of.items():
        if names:
            note = f"{list_some(names, 3)}: {note}"
        lines.append(one_line(note))
    return lines


def has_wide_band(result: Result) -> bool:
    """Say whether one of the job's noise bands is too wide to catch most bugs."""
    return any(metric.wide_band for verdict in result.verdicts for metric in verdict.metrics)


def rules(result: Result) -> str:
    """Return the rule that each metric got. Users need it because a metric's name may decide its rule."""
    # The rule against the golden or the base counts before that against the job's own runs.
    ordered = sorted(comparisons(result), key=lambda comparison: comparison.against in _WITHIN_JOB)
    rule_of: dict[str, str] = {}
    for comparison in ordered:
        for _, verdict in comparison.repeats:
            if verdict.rule:
                rule_of.setdefault(comparison.metric, verdict.kind_and_rule)

    metrics_of: dict[str, list[str]] = {}
    for metric, rule in rule_of.items():
        metrics_of.setdefault(rule, []).append(metric)
    parts = [f"{list_some(names, _MAX_NAMED_METRICS)} ({rule})" for rule, names in metrics_of.items()]
    return one_line(", ".join(parts))


def reference_name(result: Result, against: Against) -> str:
    """Return a short name for a reference, for a plot's legend."""
    if result.against and against is Against.BASE:
        return one_line(f"base {result.against[:10]}")
    if result.against and against is Against.REFERENCE_JOB:
        return one_line(result.against)
    return REFERENCE_NAMES[against]


def provenance(result: Result) -> list[str]:
    """Say where the compared values came from, unless they are those of a fresh run and its golden."""
    lines = []
    if result.base_commit:
        lines.append(f"{_code_of(result)} compared with the base {result.base_commit[:10]}")
    elif result.against:
        lines.append(f"compared with the reference job {result.against}")
    if result.reused_from is not None:
        line = f"reused the values of {_measuring_run(result)}"
        if result.saved_gpu_hours:
            line += f", which saved {format_gpu_hours(result.saved_gpu_hours)}"
        lines.append(line)
    return [one_line(line) for line in lines]


def _code_of(result: Result) -> str:
    if not result.commit:
        return "this checkout"
    if result.dirty:
        return f"{result.commit[:10]} with edits"
    return result.commit[:10]


def reuse_mark(result: Result) -> str:
    """Return the words that mark a reused job in a list of names, or an empty string for any other job."""
    if result.reused_from is None:
        return ""
    return one_line(f"(reused from {_measuring_run(result)})")


def _measuring_run(result: Result) -> str:
    """Name the run that measured a reused result's values, with its commit and its time."""
    text = f"run {result.reused_from}"
    if result.reused_commit:
        text += f" at commit {result.reused_commit[:10]}"
    if result.reused_finished_at:
        minute = result.reused_finished_at[:16].replace("T", " ")
        text += f" on {minute} UTC"
    return text


def _describe_pass(result: Result) -> str:
    """Say which metrics matched which references, such as "lm loss matched the golden in 5 repeats"."""
    references_of: dict[str, list[str]] = {}
    for reference, metrics in _matched_metrics(result).items():
        if len(metrics) <= _MAX_NAMED_METRICS:
            names = ", ".join(metrics)
        else:
            names = counted(len(metrics), "metric")
        references_of.setdefault(names, []).append(reference)
    text = "; ".join(f"{names} matched {' and '.join(others)}" for names, others in references_of.items())

    repeat_numbers = {verdict.repeat for verdict in result.verdicts} - {0}  # 0 stands for all repeats
    repeats = len(repeat_numbers) or result.n_repeat
    if repeats > 1:
        text += f" in {repeats} repeats"
    if any(attempt.cause.is_cluster_fault for attempt in result.attempts):
        text += ", after a retry"
    return text


def _matched_metrics(result: Result) -> dict[str, list[str]]:
    """Return the names of the judged metrics, by the words for what they were compared with."""
    has_no_golden = result.golden is None and bool(result.against or result.attempts)
    metrics_of: dict[str, list[str]] = {}
    for comparison in comparisons(result):
        verdict = comparison.representative
        if not verdict.is_judged:
            continue
        reference = comparison.against.words
        if verdict.only_bounds or (comparison.against is Against.GOLDEN and has_no_golden):
            reference = "the bounds"
        names = metrics_of.setdefault(reference, [])
        if comparison.metric not in names:
            names.append(comparison.metric)
    if len(metrics_of) > 1:
        metrics_of.pop(Against.FIRST_REPEAT.words, None)  # the count of repeats says as much
    return metrics_of
