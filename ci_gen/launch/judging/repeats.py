"""Finds each repeat's metrics in an attempt's output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.series import Measurements
from ci_gen.launch.judging.traces import Trace
from ci_gen.metrics.read import read_run
from ci_gen.plan.case import Case
from ci_gen.runscript.phases import Action, Schedule


@dataclass(frozen=True)
class Measured:
    values: Measurements
    is_finished: bool  # False: the run was cut short, or its script failed
    unreadable: str = ""  # why


@dataclass(frozen=True)
class Repeat:
    number: int
    full: Measured
    resumed: Measured | None = None
    is_last_of_several: bool = False  # the script wrote each repeat over the one before


def read_repeats(traces: Sequence[Trace], case: Case, schedule: Schedule) -> Iterator[Repeat]:
    """Every repeat that began."""
    judged = [trace for trace in traces if trace.run.phase.judged and trace.has_begun]
    for trace in judged:
        run = trace.run
        if run.phase.action is Action.SCRIPT:
            yield from _script_repeats(trace, case, schedule)
        elif run.phase.run_number == 1:
            later = [t for t in judged if t.run.repeat == run.repeat and t.run.phase.run_number == 2]
            resumed = _measure(later[0], case, later[0].run.folder(trace.output)) if later else None
            yield Repeat(run.repeat, _measure(trace, case, run.folder(trace.output)), resumed)


def _script_repeats(trace: Trace, case: Case, schedule: Schedule) -> list[Repeat]:
    """Megatron-LM's runner follows N_REPEAT in a model config. Whatever else ran is judged too."""
    assets, given = trace.run.folder(trace.output), schedule.repeats_in_script
    expected = schedule.repeats_expected
    further = (index for index in range(expected + 1, given + 1) if (assets / str(index)).is_dir())
    indexes = [*range(1, expected + 1), *further]
    repeats = [_script_repeat(trace, case, index, len(indexes)) for index in indexes]
    if len(repeats) > 1 and not any(repeat.full.values or repeat.full.unreadable for repeat in repeats):
        last = _script_repeat(trace, case, 1, 1)
        if last.full.values or last.full.unreadable:
            return [replace(last, is_last_of_several=True)]
    return repeats


def _script_repeat(trace: Trace, case: Case, index: int, count: int) -> Repeat:
    assets = trace.run.folder(trace.output)
    # What lies outside the numbered folders can stand for one repeat, but never for several.
    folders = [assets / str(index), assets] if count == 1 else [assets / str(index)]
    number = trace.run.repeat if count == 1 else index

    def first_found(*parts: str) -> Measured:
        places = [folder / part for folder in folders for part in parts]
        found = (_measure(trace, case, place, with_logs=count == 1) for place in places)
        return next(
            (m for m in found if m.values or m.unreadable), Measured(Measurements(), trace.is_finished)
        )

    if not case.kind.resumes:
        return Repeat(number, first_found(".", "perf_results"))
    return Repeat(
        number, first_found("tensorboard/run_1", "run_1"), first_found("tensorboard/run_2", "run_2")
    )


def _measure(trace: Trace, case: Case, folder: Path, with_logs: bool = True) -> Measured:
    logs = [log for log in trace.logs if with_logs and log.is_file()]
    try:
        return Measured(read_run(folder, case.checks, logs), trace.is_finished)
    except InputError as error:
        problem = error.problems[0]
        return Measured(Measurements(), trace.is_finished, f"{problem.position}: {problem.message}")
