"""Judges the numbers of a job's repeats, and adds the verdicts up to a score.

A repeat is compared with the reference, its resumed run with its uninterrupted run, and a later repeat
with the first. Timings are judged once, over all repeats.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ci_gen.base.message import Message
from ci_gen.compare.bounds import missing_metric_verdict, unjudged_verdict
from ci_gen.compare.reference import Reference
from ci_gen.compare.resume import compare_resumed
from ci_gen.compare.runs import compare, compare_repeats, judge_alone, with_bounds_only_note
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Verdict
from ci_gen.judge.confirmation import is_failed_timing
from ci_gen.judge.other_runs import compare_all_repeats, rules_for_one_repeat
from ci_gen.judge.output import Measured, Repeat
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import Case
from ci_gen.reports.verdict_text import headline
from ci_gen.results.result import Cause

NO_GOLDEN_REASON = "the test has no golden yet"
_ALL_REPEATS = 0  # the `repeat` of a verdict on all repeats together


@dataclass(frozen=True)
class Score:
    """What the numbers of an attempt add up to."""

    verdicts: tuple[Verdict, ...] = ()
    failure: Cause | None = None
    reason: str = ""  # the failure, in one line
    is_conclusive: bool = False  # a complete run went wrong, whatever happened afterwards
    is_cut: bool = False  # some run logged only a part of its steps
    complete: tuple[Measurements, ...] = ()  # the complete runs, which are the candidates for a golden
    can_be_intended: bool = False  # accepting a new golden would fix the failure
    notes: tuple[str, ...] = ()

    @property
    def failed_metric(self) -> str:
        """The name of the worst metric in the first verdict that failed, or an empty string."""
        for verdict in self.verdicts:
            if verdict.failures:
                return verdict.worst_failure.metric
        return ""

    @property
    def gains(self) -> list[str]:
        """The names of the metrics that are clearly better than the golden."""
        names: list[str] = []
        for verdict in self.verdicts:
            names.extend(metric.metric for metric in verdict.metrics if metric.gain)
        return names


@dataclass(frozen=True)
class _RunVerdict:
    """The verdict on one run of a repeat."""

    verdict: Verdict
    is_complete: bool  # False if it covers only the steps that the run got through before it ended early


@dataclass
class _Verdicts:
    """The verdicts on all repeats, before they are added up."""

    complete: list[Verdict] = field(default_factory=list)  # on complete runs
    partial: list[Verdict] = field(default_factory=list)  # on runs that ended early
    between_repeats: list[Verdict] = field(default_factory=list)  # on later repeats against the first
    complete_repeats: list[Repeat] = field(default_factory=list)

    @property
    def on_runs(self) -> list[Verdict]:
        """The verdicts on complete runs, followed by those on partial ones."""
        return self.complete + self.partial

    @property
    def candidates(self) -> tuple[Measurements, ...]:
        """The values of the complete repeats."""
        return tuple(repeat.full.values for repeat in self.complete_repeats)


@dataclass(frozen=True)
class Scorer:
    """Scores the repeats of one test case against one reference."""

    case: Case
    reference: Reference
    n_repeat: int
    script_compares: bool  # a script that fails may only have found the numbers wrong
    comparer_ran: bool = False  # the script's log shows its comparison, so its runs are complete

    def score(self, repeats: Sequence[Repeat]) -> Score:
        """Judge each repeat, and return what the verdicts add up to."""
        verdicts = self._judge_repeats(repeats)
        verdicts.between_repeats = self._compare_with_first(verdicts.complete_repeats)
        verdicts.complete = self._judge_repeats_together(verdicts.complete, verdicts.candidates)
        verdicts.complete = self._split_off_bounded_metrics(verdicts.complete)
        score = self._add_up(verdicts)
        return replace(score, verdicts=_without_repeated_notes(score.verdicts))

    # Each repeat on its own

    def _judge_repeats(self, repeats: Sequence[Repeat]) -> _Verdicts:
        """Judge each run of each repeat, and sort the verdicts by whether the run is complete."""
        verdicts = _Verdicts()
        if self._has_not_trained(repeats):
            missing = missing_metric_verdict(self.case.checks.metrics[0], repeats[0].full.values)
            verdicts.complete.append(Verdict((missing,), Against.GOLDEN, repeats[0].number))

        for repeat in repeats:
            for run in self._judge_repeat(repeat):
                if not run.is_complete:
                    verdicts.partial.append(self._without_failed_timings(run.verdict))
                    continue
                verdicts.complete.append(run.verdict)
                if run.verdict.against is self.reference.against:
                    verdicts.complete_repeats.append(repeat)

            against_first = self._compare_partial_repeat(repeat, verdicts.complete_repeats)
            if against_first:
                verdicts.partial.append(against_first)
        return verdicts

    def _has_not_trained(self, repeats: Sequence[Repeat]) -> bool:
        """Return whether a test that compares nothing ended well, but logged none of its METRICS."""
        case = self.case
        if not case.not_compared or case.expected_failure or not repeats:
            return False
        if "METRICS" not in case.settings or not case.checks.metrics:
            return False
        for repeat in repeats:
            run = repeat.full
            if not run.is_finished or run.has_output or run.values.others:
                return False
        return True

    def _judge_repeat(self, repeat: Repeat) -> Iterator[_RunVerdict]:
        """Yield the verdict on the uninterrupted run and, if that is complete, on the resumed run."""
        if self.case.not_compared:
            yield from self._check_for_non_finite_values(repeat)
            return

        verdict = self._compare_with_reference(repeat.full, repeat.number, partial=False)
        if not self._counts_as_complete(repeat.full, verdict, self._can_tell_length(repeat)):
            if repeat.full.has_output:
                verdict = self._compare_with_reference(repeat.full, repeat.number, partial=True)
                yield _RunVerdict(verdict, is_complete=False)
            return
        yield _RunVerdict(verdict, is_complete=True)

        if repeat.resumed is None:
            return
        verdict = self._compare_resumed(repeat.full, repeat.resumed, repeat.number, partial=False)
        if self._counts_as_complete(repeat.resumed, verdict, can_tell_length=True):
            yield _RunVerdict(verdict, is_complete=True)
        elif repeat.resumed.has_output:
            verdict = self._compare_resumed(repeat.full, repeat.resumed, repeat.number, partial=True)
            yield _RunVerdict(verdict, is_complete=False)

    def _check_for_non_finite_values(self, repeat: Repeat) -> Iterator[_RunVerdict]:
        """Yield a failure for each run whose metrics are not finite or cannot be read.

        This is all that is asked of a test that compares nothing, and not even this if it is meant to fail.
        """
        if self.case.expected_failure is not None or not self.case.model_config:
            return
        for run in (repeat.full, repeat.resumed):
            if run is None:
                continue
            if run.unreadable:
                yield _RunVerdict(_unreadable_verdict(run, repeat.number, Against.GOLDEN), run.is_finished)
            elif run.values and self.case.checks.metrics:
                verdict = judge_alone(run.values, self.case.checks, repeat=repeat.number, partial=True)
                if any(metric.finding is Finding.NOT_FINITE for metric in verdict.metrics):
                    yield _RunVerdict(verdict, run.is_finished)

    def _can_tell_length(self, repeat: Repeat) -> bool:
        """Return whether anything would show it if the repeat's uninterrupted run had ended early."""
        if self.reference.exists or self.comparer_ran or self.case.train_steps:
            return True
        if repeat.full.values.last_step is None:
            return True  # Values with no steps are written all at once.
        return bool(repeat.resumed and repeat.resumed.values)

    def _counts_as_complete(self, run: Measured, verdict: Verdict, can_tell_length: bool) -> bool:
        """Return whether the run finished, or has all its values although its script then failed."""
        if run.is_finished:
            return True
        if not self.script_compares or not can_tell_length or not run.values:
            return False
        return all(metric.finding is Finding.MISMATCH for metric in verdict.failures)

    def _compare_with_reference(self, run: Measured, number: int, partial: bool) -> Verdict:
        """Judge the uninterrupted run of repeat `number` against the reference, or alone if there is none."""
        reference = self.reference
        if run.unreadable:
            return _unreadable_verdict(run, number, reference.against)

        length = self.case.train_steps
        if reference.exists:
            checks = rules_for_one_repeat(reference, self.case.checks)
            verdict = compare(reference, run.values, checks, repeat=number, partial=partial, length=length)
        else:
            verdict = judge_alone(run.values, self.case.checks, repeat=number, partial=partial, length=length)

        # Only a golden's length has been accepted. Any other reference may be as short as this run.
        has_golden = reference.exists and reference.can_be_accepted
        if verdict.passed and not partial and not has_golden and length and run.values.ends_before(length):
            message = f"stops at step {run.values.last_step}, but the test runs to step {length}"
            too_short = MetricVerdict("the run", Finding.INCOMPLETE, message)
            return Verdict((too_short,), reference.against, number)
        return replace(verdict, against=reference.against)

    def _compare_resumed(self, full: Measured, resumed: Measured, number: int, partial: bool) -> Verdict:
        """Judge the resumed run of repeat `number` against its uninterrupted run."""
        if resumed.unreadable:
            return _unreadable_verdict(resumed, number, Against.UNINTERRUPTED_RUN)
        return compare_resumed(
            full.values,
            resumed.values,
            self.case.resume_step or 0,
            self.case.checks,
            self.reference,
            repeat=number,
            partial=partial,
            length=self.case.train_steps,
        )

    def _without_failed_timings(self, verdict: Verdict) -> Verdict:
        """Clear a partial run's failed timings, since a timing fails only by the median of complete runs."""
        metrics = []
        for metric in verdict.metrics:
            if is_failed_timing(metric, self.case.checks):
                metrics.append(unjudged_verdict(metric.metric))
            else:
                metrics.append(metric)
        return replace(verdict, metrics=tuple(metrics))

    # The repeats together

    def _compare_partial_repeat(self, repeat: Repeat, complete_repeats: Sequence[Repeat]) -> Verdict | None:
        """Compare a repeat that ended early with the first complete one, if there is no reference.

        Nothing else could then show that it had gone wrong. `complete_repeats` goes up to this repeat.
        """
        if self.reference.exists or not complete_repeats or not repeat.full.values:
            return None
        if complete_repeats[-1].number == repeat.number:
            return None
        first = complete_repeats[0].full.values
        return compare_repeats(
            first, repeat.full.values, self.case.checks, repeat=repeat.number, partial=True
        )

    def _compare_with_first(self, complete_repeats: Sequence[Repeat]) -> list[Verdict]:
        """Compare each later complete repeat with the first."""
        if self.case.not_compared:
            return []
        verdicts = []
        for repeat in complete_repeats[1:]:
            first = complete_repeats[0].full.values
            verdict = compare_repeats(first, repeat.full.values, self.case.checks, repeat=repeat.number)
            if verdict:
                verdicts.append(verdict)
        return verdicts

    def _judge_repeats_together(
        self, verdicts: Sequence[Verdict], runs: Sequence[Measurements]
    ) -> list[Verdict]:
        """Move the metrics that are judged over all repeats, such as timings, into verdicts of their own."""
        against_reference: tuple[MetricVerdict, ...] = ()
        if not self.case.not_compared:
            against_reference = tuple(compare_all_repeats(self.reference, runs, self.case.checks))
        after_resume = self._median_resumed_timings(verdicts)

        combined = []
        for verdict in verdicts:
            if verdict.against is self.reference.against:
                superseded = {metric.metric for metric in against_reference}
            else:
                superseded = {metric.metric for metric in after_resume}
            combined.append(self._without_superseded(verdict, superseded))
        combined.append(Verdict(against_reference, self.reference.against, _ALL_REPEATS, _notes_of(verdicts)))
        combined.append(Verdict(after_resume, Against.UNINTERRUPTED_RUN, _ALL_REPEATS))
        return [verdict for verdict in combined if verdict.metrics]

    def _without_superseded(self, verdict: Verdict, names: Collection[str]) -> Verdict:
        """Drop the named metrics from a repeat's verdict, except failures that a median cannot excuse."""
        kept = []
        for metric in verdict.metrics:
            if metric.metric in names and (metric.passed or is_failed_timing(metric, self.case.checks)):
                continue
            kept.append(metric)
        return replace(verdict, metrics=tuple(kept))

    def _median_resumed_timings(self, verdicts: Sequence[Verdict]) -> tuple[MetricVerdict, ...]:
        """Return one verdict for each timing that several resumed runs have.

        Each resumed run has a reference of its own, so the middle verdict stands for the median.
        """
        by_metric: dict[str, list[MetricVerdict]] = {}
        for verdict in verdicts:
            if verdict.against is not Against.UNINTERRUPTED_RUN:
                continue
            for metric in verdict.metrics:
                if metric.finding.has_usable_values and self.case.checks.rule(metric.metric).kind.is_speed:
                    by_metric.setdefault(metric.metric, []).append(metric)

        medians = []
        for timings in by_metric.values():
            if len(timings) > 1:
                passes_first = sorted(timings, key=lambda timing: not timing.passed)
                medians.append(passes_first[len(timings) // 2])
        return tuple(medians)

    def _split_off_bounded_metrics(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Move metrics that passed by their bounds alone out of the verdicts against other runs.

        They were never compared with those runs, so they are recorded as they would be with no golden.
        """
        if not self.reference.runs:
            return verdicts
        split = []
        for verdict in verdicts:
            if verdict.against is not self.reference.against:
                split.append(verdict)
                continue
            compared = []
            bounded = []
            for metric in verdict.metrics:
                if metric.passed and not self.case.checks.rule(metric.metric).golden:
                    bounded.append(with_bounds_only_note(metric, self.reference))
                else:
                    compared.append(metric)
            if compared:
                split.append(replace(verdict, metrics=tuple(compared)))
            if bounded:
                split.append(replace(verdict, metrics=tuple(bounded), against=Against.GOLDEN))
        return split

    # The score

    def _add_up(self, verdicts: _Verdicts) -> Score:
        """Return the score: whether the verdicts amount to a failure, and which of them are shown."""
        shown = [verdict for verdict in verdicts.complete if self._is_shown(verdict)]
        hidden_passes = [verdict for verdict in verdicts.on_runs if verdict.passed and verdict not in shown]
        score = Score(
            verdicts=tuple(shown),
            is_cut=bool(verdicts.partial),
            complete=verdicts.candidates,
            notes=_notes_of(hidden_passes),
        )

        differing = _failures(verdicts.between_repeats)
        if _failures(verdicts.on_runs) or (differing and not self.reference.exists):
            return self._as_failure(score, verdicts)
        if differing:
            difference = self._headline(differing[0], verdicts.between_repeats)
            note = f"the repeats differ, within what {self.reference.name} allows: {difference}"
            return replace(score, notes=(note, *score.notes))
        return replace(score, verdicts=(*shown, *verdicts.between_repeats))

    def _is_shown(self, verdict: Verdict) -> bool:
        """Return False for a pass with no golden, which only means finite and must not read as a match."""
        if self.reference.exists or self.case.has_only_bounds:
            return True
        return not verdict.passed or verdict.against is not self.reference.against

    def _as_failure(self, score: Score, verdicts: _Verdicts) -> Score:
        """Add the cause and the reason to the score of verdicts of which at least one failed."""
        failed = _failures(verdicts.on_runs)
        differing = _failures(verdicts.between_repeats)
        findings: set[Finding] = set()
        for verdict in failed:
            findings.update(metric.finding for metric in verdict.failures)
        are_values_sound = findings <= {Finding.MISMATCH, Finding.NO_GOLDEN}  # complete, finite and possible

        if differing and are_values_sound:
            cause = Cause.NOT_REPRODUCIBLE
            reason = f"not reproducible: {self._headline(differing[0], verdicts.between_repeats)}"
        else:
            cause = Cause.MISSING_GOLDEN if findings == {Finding.NO_GOLDEN} else Cause.WRONG_NUMBERS
            reason = self._headline(failed[0], verdicts.on_runs)

        only_reference_disagrees = not differing and all(
            verdict.against is self.reference.against and verdict in verdicts.complete for verdict in failed
        )
        return replace(
            score,
            verdicts=(*score.verdicts, *_failures(verdicts.partial), *verdicts.between_repeats),
            failure=cause,
            reason=reason,
            is_conclusive=bool(differing or _failures(verdicts.complete)),
            can_be_intended=are_values_sound and only_reference_disagrees and self.reference.can_be_accepted,
        )

    def _headline(self, failed: Verdict, verdicts: Sequence[Verdict]) -> str:
        """Describe a failed verdict in one line. Its repeat is named only if the repeats disagree."""
        text = headline(failed)
        if self.n_repeat == 1 or failed.repeat == _ALL_REPEATS:
            return text
        if failed.against is Against.FIRST_REPEAT or _has_passed_in_other_repeat(failed, verdicts):
            return f"{text} (repeat {failed.repeat} of {self.n_repeat})"
        return text


def _has_passed_in_other_repeat(failed: Verdict, verdicts: Sequence[Verdict]) -> bool:
    """Return whether the worst metric of a failed verdict passed the same comparison in another repeat."""
    name = failed.worst_failure.metric
    for other in verdicts:
        if other.against is not failed.against or other.repeat in (_ALL_REPEATS, failed.repeat):
            continue
        if any(metric.metric == name and metric.passed for metric in other.metrics):
            return True
    return False


def _failures(verdicts: Iterable[Verdict]) -> list[Verdict]:
    return [verdict for verdict in verdicts if not verdict.passed]


def _notes_of(verdicts: Iterable[Verdict]) -> tuple[str, ...]:
    """Return the notes of all the verdicts, in order and each only once."""
    notes: list[str] = []
    for verdict in verdicts:
        notes.extend(verdict.notes)
    return tuple(dict.fromkeys(notes))


def _unreadable_verdict(run: Measured, number: int, against: Against) -> Verdict:
    """Return the failure for a run of repeat `number` whose metrics cannot be read."""
    failure = MetricVerdict("metrics", Finding.INCOMPLETE, f"cannot be read: {run.unreadable}")
    return Verdict((failure,), against, number)


def _without_repeated_notes(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """Keep only the first of the notes that repeats give for one metric with different figures."""
    seen: set[tuple[str, enum.Enum]] = set()
    cleaned = []
    for verdict in verdicts:
        metrics = []
        for metric in verdict.metrics:
            notes = []
            for note in metric.notes:
                if isinstance(note, Message):
                    if (metric.metric, note.code) in seen:
                        continue
                    seen.add((metric.metric, note.code))
                notes.append(str(note))
            metrics.append(replace(metric, notes=tuple(notes)))
        cleaned.append(replace(verdict, metrics=tuple(metrics)))
    return tuple(cleaned)
