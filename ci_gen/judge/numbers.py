"""Repeats to verdicts, and what the verdicts add up to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ci_gen.compare.bounds import absent, unjudged
from ci_gen.compare.checks import Checks
from ci_gen.compare.notes import Note, NoteCode
from ci_gen.compare.reference import Reference
from ci_gen.compare.runs import check_finite, compare, compare_repeats, compare_resumed, held_to_bounds
from ci_gen.compare.verdict import Against, Finding, MetricVerdict, Verdict
from ci_gen.judge.confirmation import is_failed_timing
from ci_gen.judge.other_runs import compare_all_repeats, rules_for_one_repeat
from ci_gen.judge.output import Measured, Repeat
from ci_gen.metrics.series import Measurements
from ci_gen.plan.case import Case
from ci_gen.reports.verdict_text import headline
from ci_gen.results.result import Cause


@dataclass(frozen=True)
class Score:
    verdicts: tuple[Verdict, ...] = ()
    failure: Cause | None = None
    reason: str = ""
    is_conclusive: bool = False  # a run that is complete went wrong, whatever happened afterwards
    is_cut: bool = False  # some run logged only a part of its steps
    complete: tuple[Measurements, ...] = ()  # the candidates for a golden
    can_be_intended: bool = False
    notes: tuple[str, ...] = ()

    @property
    def gains(self) -> list[str]:
        return [metric.metric for verdict in self.verdicts for metric in verdict.metrics if metric.gain]


@dataclass(frozen=True)
class Scorer:
    case: Case
    reference: Reference
    n_repeat: int
    script_compares: bool  # a script that fails may only have found the numbers wrong

    comparer_ran: bool = False  # its log shows that, and so that its runs are whole

    @property
    def against(self) -> Against:
        return self.reference.against

    @property
    def checks(self) -> Checks:
        return rules_for_one_repeat(self.reference, self.case.checks)

    def score(self, repeats: Sequence[Repeat]) -> Score:
        """Judge each repeat, and return what the verdicts add up to."""
        score = self._score(repeats)
        return replace(score, verdicts=_without_repeated_notes(score.verdicts))

    def _headline(self, failed: Verdict, verdicts: Sequence[Verdict]) -> str:
        """Describe a failed verdict. Its repeat is named only if the repeats disagree."""
        text = headline(failed)
        if self.n_repeat == 1 or not failed.repeat:
            return text
        metric = failed.worst_failure.metric
        repeats_disagree = failed.against is Against.FIRST_REPEAT
        for other in verdicts:
            has_passed = any(one.metric == metric and one.passed for one in other.metrics)
            if has_passed and other.against is failed.against and other.repeat not in (0, failed.repeat):
                repeats_disagree = True
        if repeats_disagree:
            return f"{text} (repeat {failed.repeat} of {self.n_repeat})"
        return text

    def _score(self, repeats: Sequence[Repeat]) -> Score:
        whole: list[Verdict] = []
        partial: list[Verdict] = []
        complete: list[tuple[int, Measurements]] = []
        if self._has_not_trained(repeats):
            missing = absent(self.case.checks.metrics[0], repeats[0].full.values, partial=False)
            whole.append(Verdict((missing,), Against.GOLDEN, repeats[0].number))
        for repeat in repeats:
            for verdict, is_whole in self._verdicts(repeat):
                if is_whole:
                    whole.append(verdict)
                else:
                    partial.append(self._without_failed_timings(verdict))
                if is_whole and verdict.against is self.against:
                    complete.append((repeat.number, repeat.full.values))
            if (
                not self.reference.exists
                and complete
                and complete[-1][0] != repeat.number
                and repeat.full.values
            ):
                # With no golden, only an earlier repeat can show that a cut one had gone wrong.
                first, cut, checks = complete[0][1], repeat.full.values, self.case.checks
                partial += filter(
                    None, [compare_repeats(first, cut, checks, repeat=repeat.number, partial=True)]
                )
        between, candidates = list(self._between(complete)), tuple(values for _, values in complete)
        whole = [part for one in self._with_pooled(whole, candidates) for part in self._bounds_apart(one)]
        # With no golden, a pass only says that the values are finite, and must not read as a match.
        is_check = self.reference.exists or self.case.has_only_bounds
        shown = [v for v in whole if is_check or v.against is not self.against or not v.passed]
        unshown = (verdict for verdict in (*whole, *partial) if verdict.passed and verdict not in shown)
        notes = tuple(dict.fromkeys(note for verdict in unshown for note in verdict.notes))
        failed = [verdict for verdict in (*whole, *partial) if not verdict.passed]
        differing = [verdict for verdict in between if not verdict.passed]
        if differing and not failed and self.reference.exists:
            how = self._headline(differing[0], between)
            note = f"the repeats differ, within what {self.reference.name} allows: {how}"
            return Score(tuple(shown), is_cut=bool(partial), complete=candidates, notes=(note, *notes))
        if not failed and not differing:
            return Score((*shown, *between), is_cut=bool(partial), complete=candidates, notes=notes)
        findings = {metric.finding for verdict in failed for metric in verdict.failures}
        is_only_other = findings <= {Finding.MISMATCH, Finding.NO_GOLDEN}
        reason = self._headline((failed or differing)[0], [*whole, *partial])
        if differing and is_only_other:
            failure = Cause.NOT_REPRODUCIBLE
            reason = f"not reproducible: {self._headline(differing[0], between)}"
        else:
            failure = Cause.MISSING_GOLDEN if findings == {Finding.NO_GOLDEN} else Cause.WRONG_NUMBERS
        return Score(
            verdicts=(*shown, *(verdict for verdict in partial if not verdict.passed), *between),
            failure=failure,
            reason=reason,
            is_conclusive=bool(differing) or any(not verdict.passed for verdict in whole),
            is_cut=bool(partial),
            complete=candidates,
            notes=notes,
            can_be_intended=is_only_other
            and not differing
            and self.reference.can_be_accepted
            and all(verdict.against is self.against and verdict in whole for verdict in failed),
        )

    def _without_failed_timings(self, verdict: Verdict) -> Verdict:
        """A timing fails only by the median of complete repeats, so a cut run shows nothing."""
        metrics = (
            unjudged(metric.metric) if is_failed_timing(metric, self.case.checks) else metric
            for metric in verdict.metrics
        )
        return replace(verdict, metrics=tuple(metrics))

    def _with_pooled(self, verdicts: list[Verdict], runs: Sequence[Measurements]) -> list[Verdict]:
        """What is judged over all repeats at once has a verdict of its own, whose repeat is 0."""
        pooled = (
            ()
            if self.case.not_compared
            else tuple(compare_all_repeats(self.reference, runs, self.case.checks))
        )
        names = {metric.metric for metric in pooled}
        resumed = self._median_resumed_timings(verdicts)
        own = []
        for verdict in verdicts:
            replaced = names if verdict.against is self.against else {metric.metric for metric in resumed}
            kept = tuple(
                metric
                for metric in verdict.metrics
                if metric.metric not in replaced
                or not (metric.passed or is_failed_timing(metric, self.case.checks))
            )
            own.append(replace(verdict, metrics=kept))
        notes = tuple(dict.fromkeys(note for one in verdicts for note in one.notes))
        together = [Verdict(pooled, self.against, 0, notes), Verdict(resumed, Against.UNINTERRUPTED_RUN, 0)]
        return [one for one in (*own, *together) if one.metrics]

    def _median_resumed_timings(self, verdicts: Sequence[Verdict]) -> tuple[MetricVerdict, ...]:
        """Each resumed run has a reference of its own, so the middle verdict stands for the median."""
        by_metric: dict[str, list[MetricVerdict]] = {}
        for verdict in verdicts:
            for metric in verdict.metrics if verdict.against is Against.UNINTERRUPTED_RUN else ():
                is_judged = metric.finding in (Finding.MATCH, Finding.MISMATCH)
                if is_judged and self.case.checks.rule(metric.metric).kind.is_speed:
                    by_metric.setdefault(metric.metric, []).append(metric)
        ordered = (sorted(own, key=lambda one: not one.passed) for own in by_metric.values() if len(own) > 1)
        return tuple(own[len(own) // 2] for own in ordered)

    def _bounds_apart(self, verdict: Verdict) -> list[Verdict]:
        """What passed by its bounds alone is filed as with no golden, since it met none of the other runs."""
        if not (self.reference.runs and verdict.against is self.against):
            return [verdict]
        bounded = [
            one for one in verdict.metrics if one.passed and not self.case.checks.rule(one.metric).golden
        ]
        compared = replace(verdict, metrics=tuple(one for one in verdict.metrics if one not in bounded))
        alone = tuple(held_to_bounds(one, self.reference) for one in bounded)
        return [
            one for one in (compared, replace(verdict, metrics=alone, against=Against.GOLDEN)) if one.metrics
        ]

    def _verdicts(self, repeat: Repeat) -> Iterator[tuple[Verdict, bool]]:
        """Each with whether it is about a whole run, not only about the part that a cut one got through."""
        case, number = self.case, repeat.number
        if case.not_compared:
            yield from self._not_finite(number, repeat.full, repeat.resumed)
            return
        verdict = self._against_reference(repeat.full, number, partial=False)
        # Something has to show that a failed script's run is whole. One with no steps is written at once.
        is_vouched = bool(
            self.reference.exists
            or self.comparer_ran
            or case.train_steps
            or repeat.full.values.last_step is None
            or (repeat.resumed and repeat.resumed.values)
        )
        if not self._stands(verdict, repeat.full, is_vouched):
            if repeat.full.values or repeat.full.unreadable:
                yield self._against_reference(repeat.full, number, partial=True), False
            return
        yield verdict, True
        if repeat.resumed is None:
            return
        verdict = self._against_full(repeat.full, repeat.resumed, number, partial=False)
        if self._stands(verdict, repeat.resumed, is_vouched=True):
            yield verdict, True
        elif repeat.resumed.values or repeat.resumed.unreadable:
            yield self._against_full(repeat.full, repeat.resumed, number, partial=True), False

    def _against_full(self, full: Measured, resumed: Measured, number: int, partial: bool) -> Verdict:
        step, checks, length = self.case.resume_step or 0, self.case.checks, self.case.train_steps
        return _unreadable(resumed, number, Against.UNINTERRUPTED_RUN) or compare_resumed(
            full.values,
            resumed.values,
            step,
            checks,
            self.reference,
            repeat=number,
            partial=partial,
            length=length,
        )

    def _against_reference(self, run: Measured, number: int, partial: bool) -> Verdict:
        if unreadable := _unreadable(run, number, self.against):
            return unreadable
        length = self.case.train_steps
        if not self.reference.exists:
            verdict = check_finite(
                run.values, self.case.checks, repeat=number, partial=partial, length=length
            )
        else:
            verdict = compare(
                self.reference, run.values, self.checks, repeat=number, partial=partial, length=length
            )
        # Other runs may be as short as this one, and nobody has accepted their length.
        has_accepted_length = self.reference.exists and self.reference.can_be_accepted
        if verdict.passed and not partial and not has_accepted_length:
            verdict = self._too_short(run, number) or verdict
        return replace(verdict, against=self.against)

    def _too_short(self, run: Measured, number: int) -> Verdict | None:
        """With no golden to give the length, the model config does."""
        target = self.case.train_steps
        if not target or not run.values.ends_before(target):
            return None
        words = f"stops at step {run.values.last_step}, but the test runs to step {target}"
        return Verdict((MetricVerdict("the run", Finding.INCOMPLETE, words),), Against.GOLDEN, number)

    def _stands(self, verdict: Verdict, run: Measured, is_vouched: bool) -> bool:
        if run.is_finished:
            return True
        is_complete_and_finite = all(metric.finding is Finding.MISMATCH for metric in verdict.failures)
        return self.script_compares and is_vouched and bool(run.values) and is_complete_and_finite

    def _not_finite(self, number: int, *runs: Measured | None) -> Iterator[tuple[Verdict, bool]]:
        """A test that compares nothing still may not hold a NaN, unless it is meant to fail."""
        for run in filter(
            None, runs if self.case.expected_failure is None and self.case.model_config else ()
        ):
            if unreadable := _unreadable(run, number, Against.GOLDEN):
                yield unreadable, run.is_finished
            elif run.values and self.case.checks.metrics:
                verdict = check_finite(run.values, self.case.checks, repeat=number, partial=True)
                if any(metric.finding is Finding.NOT_FINITE for metric in verdict.metrics):
                    yield verdict, run.is_finished

    def _has_not_trained(self, repeats: Sequence[Repeat]) -> bool:
        """Say whether a test that compares nothing ended well and logged nothing, though it names metrics."""
        case = self.case
        if not case.not_compared or case.expected_failure or not repeats:
            return False
        if "METRICS" not in case.settings or not case.checks.metrics:
            return False
        runs = [repeat.full for repeat in repeats]
        return all(
            run.is_finished and not (run.values or run.values.others or run.unreadable) for run in runs
        )

    def _between(self, complete: Sequence[tuple[int, Measurements]]) -> Iterator[Verdict]:
        for number, values in complete[1:] if not self.case.not_compared else ():
            if verdict := compare_repeats(complete[0][1], values, self.case.checks, repeat=number):
                yield verdict


def _unreadable(run: Measured, number: int, against: Against) -> Verdict | None:
    metric = MetricVerdict("metrics", Finding.INCOMPLETE, f"cannot be read: {run.unreadable}")
    return Verdict((metric,), against, number) if run.unreadable else None


def _without_repeated_notes(verdicts: Sequence[Verdict]) -> tuple[Verdict, ...]:
    """Keep only the first of the notes that repeats give for one metric with different figures."""
    seen: set[tuple[str, NoteCode]] = set()
    cleaned = []
    for verdict in verdicts:
        metrics = []
        for metric in verdict.metrics:
            notes = []
            for note in metric.notes:
                if isinstance(note, Note):
                    if (metric.metric, note.code) in seen:
                        continue
                    seen.add((metric.metric, note.code))
                notes.append(str(note))
            metrics.append(replace(metric, notes=tuple(notes)))
        cleaned.append(replace(verdict, metrics=tuple(metrics)))
    return tuple(cleaned)
