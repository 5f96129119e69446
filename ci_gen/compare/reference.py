"""The values that a run is compared with, wherever they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ci_gen.compare.noise_band import Band
from ci_gen.compare.verdict import Against, Finding
from ci_gen.compare.window import Extent
from ci_gen.metrics.series import Measurements, Series

Bands = Mapping[str, Band | None]


@dataclass(frozen=True)
class Reference:
    """Expected values, and all that a comparison needs to know about their source.

    Each kind of source has one constructor below. Comparisons read the fields, and never ask for the kind.
    """

    against: Against  # the kind of source, which its verdicts record
    name: str  # for messages, such as "the golden"
    series: Mapping[str, Series]
    bands: Bands = field(default_factory=dict)
    exists: bool = True  # if not, a run need only be complete, finite and within its bounds
    can_be_accepted: bool = False  # whether `golden accept` can replace it
    if_metric_is_missing: Finding = Finding.INCOMPLETE
    runs: tuple[Measurements, ...] = ()  # the runs that it aggregates, if they were measured for this job
    extent: Extent = field(default_factory=Extent)
    notes: tuple[str, ...] = ()  # added to every verdict

    @classmethod
    def of_golden(cls, series: Mapping[str, Series], bands: Bands, notes: tuple[str, ...] = ()) -> Reference:
        """Return the reference of a golden file."""
        return cls(
            Against.GOLDEN,
            Against.GOLDEN.words,
            series,
            bands,
            can_be_accepted=True,
            if_metric_is_missing=Finding.NO_GOLDEN,
            notes=notes,
        )

    @classmethod
    def of_missing_golden(cls) -> Reference:
        """Return the empty reference of a test that has no golden yet."""
        return cls(Against.GOLDEN, Against.GOLDEN.words, {}, exists=False, can_be_accepted=True)

    @classmethod
    def of_other_commit(
        cls, series: Mapping[str, Series], bands: Bands, runs: tuple[Measurements, ...], name: str
    ) -> Reference:
        """Return the reference of the same job at another commit, which may log fewer metrics."""
        return cls(
            Against.BASE,
            name,
            series,
            bands,
            exists=bool(runs),
            if_metric_is_missing=Finding.MATCH,
            runs=runs,
        )

    @classmethod
    def of_other_job(
        cls, series: Mapping[str, Series], bands: Bands, runs: tuple[Measurements, ...]
    ) -> Reference:
        """Return the reference of the job that SAME_AS names."""
        kind = Against.REFERENCE_JOB
        return cls(kind, kind.words, series, bands, exists=bool(runs), runs=runs)

    @classmethod
    def of_first_repeat(cls, series: Mapping[str, Series]) -> Reference:
        """Return the reference for a job's later repeats."""
        return cls(Against.FIRST_REPEAT, Against.FIRST_REPEAT.words, series)

    @classmethod
    def of_uninterrupted_run(cls, series: Mapping[str, Series], bands: Bands) -> Reference:
        """Return the reference for a run that resumed from a checkpoint."""
        return cls(Against.UNINTERRUPTED_RUN, Against.UNINTERRUPTED_RUN.words, series, bands)
