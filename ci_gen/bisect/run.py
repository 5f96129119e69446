"""The main loop of a bisection: decide which commits to run, run them, and repeat until it has an answer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import bad_input, shown
from ci_gen.base.files import write_atomic
from ci_gen.base.scalars import counted
from ci_gen.base.text import list_some, short_hash
from ci_gen.bisect.commits import Commit
from ci_gen.bisect.decide import decide
from ci_gen.bisect.probes import Probe, Prober
from ci_gen.bisect.question import BisectDecision, BisectQuestion
from ci_gen.bisect.resume import resume_probes
from ci_gen.clusters.hosts.host import FolderBusy
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.shared_changes import changed_requirements
from ci_gen.results.folder import create_results_folder

logger = logging.getLogger(__name__)

# The bisection gives up after this many consecutive rounds in which the cluster failed every run, each time
# after the launcher's own retries.
_MAX_LOST_ROUNDS = 3
_ANSWERED_MARKER = "answered"  # A file in the folder of a bisection that has reached its answer.


@dataclass(frozen=True)
class BisectResult:
    """The runs that a bisection made, and its last decision."""

    commits: Sequence[Commit]
    probes: Sequence[Probe]
    decision: BisectDecision
    folder: Path
    unfinished: str = ""  # Why it stopped before it had an answer, if it did.

    @property
    def candidates(self) -> list[Commit]:
        """The commits that may have made the change."""
        return [self.commits[index] for index in self.decision.state.candidates]

    @property
    def culprit(self) -> Commit | None:
        """The commit that made the change, if the search finished with exactly one candidate."""
        if self.unfinished or len(self.candidates) != 1:
            return None
        return self.candidates[0]


def bisection_folder(
    results: Path, job: Job, options: RunOptions, commits: Sequence[Commit], with_same_as: bool
) -> Path:
    """Return the folder for a bisection's runs.

    The same question gets the same folder, whatever --parallel and --max-runs are, so that it can resume.
    """
    identity = (job.id, job.scope, options.arguments(), commits[0].hash, commits[-1].hash, with_same_as)
    return results / ".bisect" / short_hash(repr(identity))


def bisect(
    question: BisectQuestion, prober: Prober, max_runs: int, say: Callable[[str], None]
) -> BisectResult:
    """Run a bisection, or resume an unfinished one, and return its result. `say` prints its progress."""
    folder = prober.folder
    marker = folder / _ANSWERED_MARKER
    create_results_folder(prober.project.config.results)
    try:
        with THIS_MACHINE.lock(folder):
            if marker.exists():
                # The machines and the data may have changed since, and the user asks again for a reason.
                logger.debug("this bisection was answered before, so it starts afresh")
                prober.delete_probes()
                marker.unlink()
            result = _run_rounds(question, prober, max_runs, say)
            if not result.unfinished:
                write_atomic(marker, "")
            return result
    except FolderBusy:
        raise bad_input(f"this bisection is already running, in {shown(folder)}", "Wait for it.") from None


def _run_rounds(
    question: BisectQuestion, prober: Prober, max_runs: int, say: Callable[[str], None]
) -> BisectResult:
    """Run rounds of probes until the search ends, is interrupted, reaches `max_runs` or the cluster fails."""
    probes = resume_probes(prober, say)
    on_cluster = prober.commits_on_cluster()
    if probes or on_cluster:
        say(f"Going on from {counted(len(probes), 'earlier run')}.")
    decision = _replay(question, probes)

    lost_rounds = 0
    while True:
        wanted: Sequence[int]
        if on_cluster:
            # Attach to all the jobs that a killed bisection left, before submitting any more.
            wanted = on_cluster
            parallel = len(on_cluster)
            on_cluster = []
        else:
            runs_left = max(max_runs - len(probes), 0)
            wanted = decision.state.next_commits[:runs_left]
            parallel = question.parallel or question.usual_parallel
        if not wanted or lost_rounds == _MAX_LOST_ROUNDS or prober.stop.is_set():
            break

        logger.debug("running commits %s of 0 to %d, %d at once", list(wanted), question.last, parallel)
        new_probes = prober.run(wanted, probes, parallel, decision.reference)
        if any(probe.is_evidence for probe in new_probes):
            lost_rounds = 0
        else:
            lost_rounds += 1

        first_number = len(probes) + 1
        candidates_before = len(decision.state.candidates)
        probes = probes + new_probes
        decision = decide(question, probes, decision.located)

        for number, probe in enumerate(new_probes, first_number):
            say(f"run {number}: {question.commits[probe.index].short} {decision.describe(probe)}")
        candidates_left = len(decision.state.candidates)
        if decision.state.next_commits and candidates_left not in (0, candidates_before):
            say(f"  {counted(candidates_left, 'commit')} left")

    if not decision.state.next_commits:
        unfinished = ""
    elif prober.stop.is_set():
        unfinished = "It was interrupted. The same command goes on from here."
    elif wanted:
        unfinished = "The cluster keeps failing. The same command goes on from here."
    else:
        unfinished = f"It stopped at --max-runs {max_runs}. With a higher one, it goes on from here."
    decision = _note_untested_requirements(decision, prober, probes)
    return BisectResult(question.commits, probes, decision, prober.folder, unfinished)


def _replay(question: BisectQuestion, probes: Sequence[Probe]) -> BisectDecision:
    """Return the decision after these probes. They are added one by one, as decisions build on each other."""
    decision = decide(question, [])
    for count in range(1, len(probes) + 1):
        decision = decide(question, probes[:count], decision.located)
    return decision


def _note_untested_requirements(
    decision: BisectDecision, prober: Prober, probes: Sequence[Probe]
) -> BisectDecision:
    """Add a note if the project's requirements changed, but every run had the same packages installed.

    That change was not tested, so the bisection cannot claim that no commit is to blame.
    """
    good = prober.commits[0].hash
    bad = prober.commits[-1].hash
    good_files = prober.working_tree.files_at(good) or {}
    bad_files = prober.working_tree.files_at(bad) or {}
    changed = changed_requirements(prober.project.config, good, good_files, bad_files, bad)

    environments = [probe.result.environment for probe in probes if probe.runs]
    distinct = {repr((environment.image_id, environment.packages)) for environment in environments}
    if not changed or len(distinct) != 1:
        return decision

    note = (
        f"{list_some(changed, 3)} changed between the two commits, but every run had the same packages "
        "installed, so that change was not tested. A set-up step can install each commit's own."
    )
    state = decision.state
    if not state.candidates:
        state = replace(state, confidence=0.0)
    return replace(decision, state=state, notes=(*decision.notes, note))
