"""From the probes so far to the next ones, and to the answer if there were no more."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ci_gen.base.scalars import counted, percent
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.evidence import Evidence, is_cut
from ci_gen.bisect.probes import Probe
from ci_gen.bisect.search import Step, exact_step, likeliest_quantity, noisy_step
from ci_gen.compare.checks import Checks
from ci_gen.metrics.series import Measurements
from ci_gen.results.result import Status

_SHORT_RUN = 5  # seconds. Stopping such runs saves less than the culprit's second run costs


@dataclass(frozen=True)
class Question:
    commits: Sequence[Commit]
    checks: Checks  # today's
    metric: str  # empty for all
    parallel: int | None  # as the user gave it
    usual_parallel: int  # for noisy values


@dataclass(frozen=True)
class Decision:
    step: Step
    reason: str = ""  # the evidence, or why there is no culprit
    words: dict[Probe, str] = field(default_factory=dict)  # what each probe showed
    broken: frozenset[int] = frozenset()
    reference: tuple[Measurements, ...] = ()  # where the next probes may stop at their first other value
    notes: tuple[str, ...] = ()


def decide(question: Question, probes: Sequence[Probe]) -> Decision:
    commits, last = question.commits, len(question.commits) - 1
    probes = [probe for probe in probes if probe.is_evidence]
    if ends := tuple(at for at in (0, last) if all(probe.at != at for probe in probes)):
        return Decision(Step(ends, tuple(range(1, last + 1))), "the two ends have not both run")
    checks = replace(question.checks, metrics=(question.metric,)) if question.metric else question.checks
    evidence = Evidence(probes, last, checks, checks.approximate)
    words = {probe: evidence.trouble(probe) or "ran" for probe in probes}
    if trouble := evidence.trouble(evidence.good):
        return Decision(Step(), f"the good end does not run well either: {trouble}", words)
    if (question.metric or evidence.good.runs) and not evidence.metrics:
        return Decision(Step(), f"the good end does not log {' or '.join(checks.metrics)}", words)
    if question.metric and evidence.bad.result.status is Status.CRASHED:
        return Decision(Step(), "the bad end crashes; leave out --metric to find out since when", words)
    absent = [name for name in checks.metrics if name not in evidence.metrics and evidence.good.runs]
    notes = [f"The good end does not log {name}, which is left out." for name in absent]
    decision = _exact(question, evidence)
    if (at := decision.step.varies) is not None:
        evidence = replace(evidence, is_noisy=True)
        if evidence.trouble(evidence.bad) or _exact(question, evidence).step.varies is not None:
            return replace(decision, reason=f"the test is flaky: two runs of {commits[at].short} disagree")
        notes.append(f"Two runs of {commits[at].short} differ, so the test is not deterministic.")
        decision = _exact(question, evidence)
    if not decision.step.candidates and evidence.quantities:
        decision = _noisy(question, evidence)
    return replace(decision, notes=tuple(notes))


def _exact(question: Question, evidence: Evidence) -> Decision:
    seen, broken = [(probe.at, sort) for probe, sort in evidence.sorts], frozenset(evidence.broken)
    step = exact_step(len(question.commits), seen, broken, question.parallel or 1)
    words = {probe: _stepped_around(evidence, probe) for probe in evidence.probes}
    for probe, _ in evidence.sorts:
        difference = evidence.difference(probe)
        words[probe] = f"bad: {difference}" if difference else "good"
    if not step.candidates:
        how = "gave the same values" if evidence.metrics else "ran well, and the test compares nothing"
        return Decision(step, f"the two ends do not differ: both {how}", words, broken)
    at_culprit = [probe for probe, _ in evidence.sorts if probe.at == step.candidates[-1]]
    reason = evidence.difference(at_culprit[-1]) or "the good end's failure is gone"
    is_narrowing = bool(step.probes) and step.probes[0] in step.candidates[:-1]
    if not is_narrowing and is_cut(at_culprit[-1]):
        # Only its whole run shows whether it explains all that differs at the bad end.
        step = replace(step, probes=step.candidates[-1:])
    is_long = any(one.run_seconds > _SHORT_RUN for one in evidence.bad.result.attempts)
    can_stop = is_narrowing and is_long and not evidence.trouble(evidence.bad)
    numerics = [name for name in question.checks.metrics if question.checks.rule(name).kind.is_numerics]
    reference = evidence.good.runs[:1] if can_stop and evidence.exact_metrics == numerics else ()
    return Decision(step, reason, words, broken, reference)


def _noisy(question: Question, evidence: Evidence) -> Decision:
    count, quantities = len(question.commits), evidence.quantities
    broken = frozenset({probe.at for probe in evidence.probes} - {probe.at for probe in evidence.measured})
    step = noisy_step(count, list(quantities.values()), broken, question.parallel or question.usual_parallel)
    name = likeliest_quantity(quantities, count)
    seen = quantities[name].seen
    words = {probe: _stepped_around(evidence, probe) for probe in evidence.probes}
    words |= {probe: f"{name} {value:.6g}" for probe, (_, value) in zip(evidence.measured, seen, strict=True)}
    first, last = (step.candidates[0], step.candidates[-1]) if step.candidates else (1, count - 1)
    low, high = 0, count - 1
    if step.also:  # the values beyond that are of another level
        low, high = (low, step.also[0]) if step.also[0] >= last else (step.also[1], high)
    before = [value for at, value in seen if low <= at < first]
    after = [value for at, value in seen if last <= at <= high]
    old, new = statistics.median(before), statistics.median(after)
    change = f", {percent((new - old) / abs(old), '+')}" if old else ""
    reason = f"{name} went from {old:.6g} ({counted(len(before), 'run')}) to {new:.6g} ({len(after)}){change}"
    if not step.candidates:
        verdict = "may not differ" if step.probes else "do not differ"
        reason = f"the two ends {verdict} by more than their noise: {reason}"
    return Decision(step, reason, words, broken)


def _stepped_around(evidence: Evidence, probe: Probe) -> str:
    return f"stepped around: {evidence.trouble(probe) or probe.result.reason}"
