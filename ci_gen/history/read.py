"""Reads the store's records into a History: each job's runs, in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

from ci_gen.base import git
from ci_gen.compare.checks import Checks
from ci_gen.history.experiments import without_experiments
from ci_gen.history.record import RecordedPipeline, Sample, parse_record
from ci_gen.history.store import HistoryStore

Note = Callable[[str], None]  # prints a message for the user

RECENT_RECORDS = 500  # Other commands read only the newest, so that a large store does not slow them.
RECENT_RUNS = 100  # of a job. Older ones say nothing about the test, or a node, as it is now.
_MAX_GIT_ARGUMENTS = 10_000


@dataclass(frozen=True)
class CurrentTest:
    """How a job is defined now. It is empty for one that no recipe has."""

    versions: frozenset[tuple[str, str]] = frozenset()  # `test` and `rules` as in a Sample, for each scope
    checks: Checks | None = None
    golden: Path | None = None


@dataclass(frozen=True)
class JobHistory:
    """The recorded runs of one job."""

    id: str
    samples: Sequence[Sample]  # of all branches, as they finished
    on_default: Sequence[Sample]  # of the default branch, without experiments, in the order of their commits
    trials: Sequence[Sample] = ()  # of all branches, without experiments, as they finished
    current: CurrentTest | None = None  # None if it is not known
    is_accepted: bool = False  # its golden was replaced after its last failure on the default branch

    @property
    def is_removed(self) -> bool:
        """Return whether the job is known to be in no recipe any more."""
        return self.current is not None and not self.current.versions

    def only_current_definition(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        """Drop the runs of another definition of the test, whose outcomes say nothing about this one."""
        if self.current is None:
            return samples
        if self.is_removed:
            return []
        versions = self.current.versions
        # Earlier releases did not record the definition.
        return [sample for sample in samples if not sample.test or (sample.test, sample.rules) in versions]


@dataclass(frozen=True)
class History:
    """All that was read from the store."""

    jobs: Sequence[JobHistory] = ()
    pipelines: Sequence[RecordedPipeline] = ()  # those of the default branch, in the order of their commits
    runs: int = 0  # how many pipelines all branches have

    @property
    def branch(self) -> str:
        """Return the default branch's name, for a message."""
        if self.pipelines and self.pipelines[-1].branch:
            return self.pipelines[-1].branch
        return "the default branch"

    @cached_property
    def pipeline_indexes(self) -> dict[RecordedPipeline, int]:
        """Return the index of each pipeline in `pipelines`."""
        return {pipeline: index for index, pipeline in enumerate(self.pipelines)}

    @cached_property
    def jobs_by_id(self) -> dict[str, JobHistory]:
        """Return the jobs by their ids."""
        return {job.id: job for job in self.jobs}


def read_samples(
    store: HistoryStore, names: Sequence[str], note: Note, is_wanted: Callable[[str], bool] | None = None
) -> Iterator[Sample]:
    """Yield the samples in these records whose job id is wanted. A damaged record gives a warning."""
    for name, content in zip(names, store.read(names), strict=True):
        try:
            if isinstance(content, OSError):
                raise ValueError(content.strerror or content)
            yield from parse_record(content, is_wanted)
        except ValueError as error:
            note(f"warning: {store.describe(name)}: passed over, since {error}")


def build_history(root: Path, samples: Iterable[Sample]) -> History:
    """Group the samples by job, and put those of the default branch in the order of their commits."""
    by_job: dict[str, dict[str, Sample]] = defaultdict(dict)
    pipelines: dict[RecordedPipeline, None] = {}  # an ordered set
    for sample in samples:
        by_key = by_job[sample.id]
        if sample.key not in by_key:  # Writers that raced may both have added it.
            by_key[sample.key] = sample
            pipelines[sample.pipeline] = None

    default_pipelines = [pipeline for pipeline in pipelines if pipeline.is_default]
    commit_positions = _commit_positions(root, default_pipelines)
    default_pipelines.sort(key=lambda pipeline: commit_positions[pipeline.commit])

    jobs = []
    for job_id, by_key in sorted(by_job.items()):
        all_runs = sorted(by_key.values(), key=attrgetter("finished_at", "finished_ms"))
        trials = without_experiments(all_runs)
        on_default = [sample for sample in trials if sample.pipeline.is_default]
        on_default.sort(key=lambda sample: commit_positions[sample.pipeline.commit])
        jobs.append(JobHistory(job_id, all_runs, on_default, trials))
    return History(jobs, default_pipelines, len(pipelines))


def _commit_positions(root: Path, pipelines: Sequence[RecordedPipeline]) -> dict[str | None, int]:
    """Number the pipelines' commits from oldest to newest, since pipelines do not finish in that order.

    The commits are sorted by date. Dates can be wrong, so those that git knows then trade places
    among themselves until they are in git's order.
    """
    by_date = sorted(pipelines, key=attrgetter("committed_at"))
    commits = list(dict.fromkeys(pipeline.commit for pipeline in by_date))
    in_git_order = _sort_with_git(root, commits[-_MAX_GIT_ARGUMENTS:])
    known_to_git = set(in_git_order)
    replacements = iter(in_git_order)

    positions: dict[str | None, int] = {}
    for position, commit in enumerate(commits):
        if commit in known_to_git:
            positions[next(replacements)] = position
        else:
            positions[commit] = position
    return positions


def _sort_with_git(root: Path, commits: Sequence[str | None]) -> list[str]:
    """Return those of the commits that this clone has, with parents before their children."""
    hashes = {commit for commit in commits if commit and commit.isalnum()}
    if not hashes or not git.head_commit(root):
        return []
    options = ("--date-order", "--reverse", "--ignore-missing")
    ancestry = git.output(root, "rev-list", *options, *hashes, check=False).split()
    return [commit for commit in ancestry if commit in hashes]
