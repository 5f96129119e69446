"""Reads the store into each job's samples, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ci_gen.base import git
from ci_gen.compare.checks import Checks
from ci_gen.history.experiments import without_experiments
from ci_gen.history.record import RecordedPipeline, Sample, parse_record
from ci_gen.history.store import HistoryStore

Note = Callable[[str], None]
_MOST_ARGUMENTS = 10_000
RECENT_RECORDS = 500  # other commands read only the newest, so that a large store does not slow them
RECENT = 100  # of a job's runs. What lies further back is no news of the test, or of a node


@dataclass(frozen=True)
class CurrentTest:
    """How a job is defined now. It is empty for one that no recipe has."""

    versions: frozenset[tuple[str, str]] = frozenset()  # `test` and `rules` as in a Sample, for each scope
    checks: Checks | None = None
    golden: Path | None = None


@dataclass(frozen=True)
class JobHistory:
    id: str
    samples: Sequence[Sample]  # of all branches, as they finished
    on_default: Sequence[Sample]  # without experiments, in the order of their commits
    trials: Sequence[Sample] = ()  # of all branches, without experiments
    today: CurrentTest | None = None  # None: not known
    is_accepted: bool = False  # its golden was replaced after its last failure on the default branch

    def of_todays_test(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Leave out the runs of another definition, whose outcomes say nothing about today's."""
        if self.today is None:
            return samples
        versions = self.today.versions
        return [one for one in samples if (one.test, one.rules) in versions or (versions and not one.test)]


@dataclass(frozen=True)
class History:
    jobs: Sequence[JobHistory]
    pipelines: Sequence[RecordedPipeline]  # those of the default branch, in the order of their commits
    runs: int  # of all branches

    @property
    def branch(self) -> str:
        return (self.pipelines and self.pipelines[-1].branch) or "the default branch"


def read_samples(
    store: HistoryStore, names: Sequence[str], note: Note, is_wanted: Callable[[str], bool] | None = None
) -> Iterator[Sample]:
    for name, content in zip(names, store.read(names), strict=True):
        try:
            if isinstance(content, OSError):
                raise ValueError(content.strerror or content)
            yield from parse_record(content, is_wanted)
        except ValueError as error:
            note(f"warning: {store.place(name)}: passed over, since {error}")


def arrange(root: Path, samples: Iterable[Sample]) -> History:
    by_id: dict[str, dict[str, Sample]] = defaultdict(dict)
    pipelines: dict[RecordedPipeline, None] = {}
    for sample in samples:
        if by_id[sample.id].setdefault(sample.key, sample) is sample:  # racing writers may both have added it
            pipelines[sample.pipeline] = None
    on_default = [pipeline for pipeline in pipelines if pipeline.is_default]
    order = _commit_order(root, on_default)
    jobs = []
    for job_id, found in sorted(by_id.items()):
        finished = sorted(found.values(), key=attrgetter("finished_at", "finished_ms"))
        trials = without_experiments(finished)
        own = [sample for sample in trials if sample.pipeline.is_default]
        own.sort(key=lambda sample: order[sample.pipeline.commit])
        jobs.append(JobHistory(job_id, finished, own, trials))
    return History(jobs, sorted(on_default, key=lambda pipeline: order[pipeline.commit]), len(pipelines))


def _commit_order(root: Path, pipelines: Sequence[RecordedPipeline]) -> dict[str | None, int]:
    """Pipelines do not finish in order. Dates can lie too, so git has the last word on those that it has."""
    by_date = sorted(pipelines, key=attrgetter("committed_at"))
    commits = list(dict.fromkeys(pipeline.commit for pipeline in by_date))
    known: list[str] = []
    if (
        hashes := {commit for commit in commits[-_MOST_ARGUMENTS:] if commit and commit.isalnum()}
    ) and git.head_commit(root):
        listed = git.output(
            root, "rev-list", "--date-order", "--reverse", "--ignore-missing", *hashes, check=False
        )
        known = [commit for commit in listed.split() if commit in hashes]
    in_git, in_order = set(known), iter(known)
    return {next(in_order) if commit in in_git else commit: place for place, commit in enumerate(commits)}
