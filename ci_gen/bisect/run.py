"""A bisection from its first probe to its answer."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import bad_input, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import counted
from ci_gen.base.text import short_hash, some
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.decide import decide
from ci_gen.bisect.probes import Probe, Prober
from ci_gen.bisect.question import BisectDecision, BisectQuestion
from ci_gen.bisect.requirements import with_requirements_noted
from ci_gen.bisect.resume import Resumption
from ci_gen.clusters.hosts.host import Busy
from ci_gen.clusters.hosts.local import HERE
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.results.folder import create_results_folder

_FRUITLESS_ROUNDS = 3  # in a row, each after the launcher's own retries
_ANSWERED = "answered"


@dataclass(frozen=True)
class BisectResult:
    commits: Sequence[Commit]
    probes: Sequence[Probe]
    decision: BisectDecision
    folder: Path
    unfinished: str = ""  # why it stopped before it was sure

    @property
    def candidates(self) -> list[Commit]:
        return [self.commits[at] for at in self.decision.state.candidates]

    @property
    def culprit(self) -> Commit | None:
        return self.candidates[0] if len(self.candidates) == 1 and not self.unfinished else None


def folder_for(
    results: Path, job: Job, options: RunOptions, commits: Sequence[Commit], with_same_as: bool
) -> Path:
    """The same question gets the same folder, however many runs it may make at once or in all."""
    asked = (job.id, job.scope, options.arguments(), commits[0].hash, commits[-1].hash, with_same_as)
    return results / ".bisect" / short_hash(repr(asked))


def bisect(
    question: BisectQuestion, prober: Prober, max_runs: int, say: Callable[[str], None]
) -> BisectResult:
    folder = prober.folder
    create_results_folder(prober.project.config.results)
    try:
        with HERE.lock(folder):
            # The machines and the data may have changed since, and the user asks again for a reason.
            if (folder / _ANSWERED).exists():
                prober.forget()
                (folder / _ANSWERED).unlink()
            answer = _search(question, prober, max_runs, say)
            if not answer.unfinished:
                write_atomic(folder / _ANSWERED, "")
            return answer
    except Busy:
        raise bad_input(f"this bisection is already running, in {shown(folder)}", "Wait for it.") from None


def _still_valid(prober: Prober, say: Callable[[str], None]) -> list[Probe]:
    """Return the earlier runs whose inputs have not changed. Any other would put the blame on a commit."""
    resumption = Resumption(prober)
    changes = {probe: resumption.what_changed(probe) for probe in prober.earlier()}
    outdated = [probe for probe, change in changes.items() if change]
    for probe in outdated:
        shutil.rmtree(probe.folder)
    if outdated:
        what = some(list(dict.fromkeys(changes[probe] for probe in outdated)), 3)
        say(f"Dropping {counted(len(outdated), 'earlier run')}; what changed: {what}.")
    return [probe for probe, change in changes.items() if not change]


def _search(
    question: BisectQuestion, prober: Prober, max_runs: int, say: Callable[[str], None]
) -> BisectResult:
    probes, live, fruitless = _still_valid(prober, say), prober.live(), 0
    if probes or live:
        say(f"Going on from {counted(len(probes), 'earlier run')}.")
    decision = decide(question, [])
    for count in range(1, len(probes) + 1):
        decision = decide(question, probes[:count], decision.located)
    while True:
        wanted = live or decision.state.probes[: max(max_runs - len(probes), 0)]
        if not wanted or fruitless == _FRUITLESS_ROUNDS or prober.stop.is_set():
            break
        at_once = len(live) or question.parallel or question.usual_parallel
        new, live = prober.run(wanted, probes, at_once, decision.reference), []
        fruitless = 0 if any(probe.is_evidence for probe in new) else fruitless + 1
        probes, left = probes + new, len(decision.state.candidates)
        decision = decide(question, probes, decision.located)
        for number, probe in enumerate(new, len(probes) - len(new) + 1):
            say(f"run {number}: {question.commits[probe.at].short} {probe_words(probe, decision)}")
        if decision.state.probes and len(decision.state.candidates) not in (0, left):
            say(f"  {counted(len(decision.state.candidates), 'commit')} left")
    unfinished = ""
    if decision.state.probes and prober.stop.is_set():
        unfinished = "It was interrupted. The same command goes on from here."
    elif decision.state.probes and wanted:
        unfinished = "The cluster keeps failing. The same command goes on from here."
    elif decision.state.probes:
        unfinished = f"It stopped at --max-runs {max_runs}. With a higher one, it goes on from here."
    decision = with_requirements_noted(decision, prober, probes)
    return BisectResult(question.commits, probes, decision, prober.folder, unfinished)


def probe_words(probe: Probe, decision: BisectDecision) -> str:
    if not probe.is_evidence:
        return f"lost to the cluster, which is no evidence: {probe.result.reason}"
    return decision.words.get(probe) or probe.result.reason or "ran"
