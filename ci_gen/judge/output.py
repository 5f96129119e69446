"""What the run script left in an attempt's output folder: exit codes, logs, and each repeat's metrics."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import INTEGER
from ci_gen.judge.hidden_errors import hidden_error
from ci_gen.judge.logs import read_lines, tail
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.read import read_run, sentence
from ci_gen.metrics.series import Measurements, gathered
from ci_gen.plan import megatron
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job
from ci_gen.plan.schedule import Action, Phase, Run, Schedule, schedule_of


@dataclass(frozen=True)
class RunStatus:
    """One run, as its files tell it."""

    run: Run
    output: Path
    exit_codes: tuple[int | None, ...]  # for each task; None where it left none
    hidden_error: str | None = None  # what ended a program whose exit code a wrapper hid; it counts as code 1

    @classmethod
    def read(cls, run: Run, output: Path, tasks: int, may_avoid_observer: bool = False) -> RunStatus:
        codes = [_exit_code(run.exit_code_file(output, task)) for task in range(tasks)]
        if run.phase.runs_program and not run.phase.may_fail and set(codes) == {0}:
            for task in range(tasks):
                notes, log = run.exceptions_file(output, task), run.log(output, task)
                error = hidden_error(notes, log, run.folder(output), may_avoid_observer)
                if error:
                    codes[task] = 1
                    return cls(run, output, tuple(codes), error)
        return cls(run, output, tuple(codes))

    @property
    def is_finished(self) -> bool:
        """Whether it ran, and ended as it should."""
        if None in self.exit_codes:
            return False
        return self.run.phase.may_fail if any(self.exit_codes) else not self.unstarted_tasks

    @property
    def unstarted_tasks(self) -> list[int]:
        """Those that ended before they got to the step's own program."""
        phase = self.run.phase
        tasks = range(1 if phase.first_task_only else len(self.exit_codes)) if phase.runs_program else ()
        ended = (task for task in tasks if self.exit_codes[task] is not None)
        return [task for task in ended if not self.run.started_file(self.output, task).exists()]

    @property
    def failed_tasks(self) -> list[int]:
        """The first to fail comes first, since the others may only have lost their peer."""
        failed = [task for task, code in enumerate(self.exit_codes) if code]
        return sorted(failed, key=lambda task: self.run.exit_code_file(self.output, task).stat().st_mtime_ns)

    @property
    def has_begun(self) -> bool:
        return any(path.exists() for path in self.logs)

    @property
    def logs(self) -> list[Path]:
        return [self.run.log(self.output, task) for task in range(len(self.exit_codes))]

    def log_matches(self, pattern: str) -> bool:
        search = re.compile(pattern).search
        return any(search(line) for path in self.logs for line in read_lines(path))

    def own_message(self) -> str:
        """The last thing that the run script itself said about a failure."""
        lines = tail(self.logs[self.failed_tasks[0]]).splitlines() if self.failed_tasks else []
        is_own = bool(lines) and lines[-1].startswith("ci-gen: ")
        return lines[-1].removeprefix("ci-gen: ") if is_own else ""


def detected_gpus(output: Path, tasks: int) -> tuple[str, ...]:
    return _detected("GPU", output, tasks)


def detected_driver(output: Path, tasks: int) -> str | None:
    return ", ".join(_detected("driver", output, tasks)) or None


def memory_in_use(output: Path, tasks: int) -> str | None:
    """Return how much of a GPU's memory was taken before the trainer started, if that was much."""
    return next(iter(_detected("memory in use:", output, tasks)), None)


def _detected(what: str, output: Path, tasks: int) -> tuple[str, ...]:
    logs = (Run(Phase(Action.HARDWARE), 0).log(output, task) for task in range(tasks))
    start = f"ci-gen: found {what} "
    found = (line.removeprefix(start) for log in logs for line in read_lines(log) if line.startswith(start))
    return tuple(dict.fromkeys(name.strip() for name in found))


def _exit_code(path: Path) -> int | None:
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return None
    return int(text) if INTEGER.fullmatch(text) else None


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


def read_attempt(job: Job, case: Case, output: Path) -> Iterator[Repeat]:
    """For one who has only the attempt's output folder."""
    schedule = schedule_of(job, case, script_setup=False)
    return read_repeats([RunStatus.read(run, output, job.tasks) for run in schedule.runs], case, schedule)


def read_repeats(traces: Sequence[RunStatus], case: Case, schedule: Schedule) -> Iterator[Repeat]:
    """Every repeat that began."""
    judged = [trace for trace in traces if trace.run.phase.judged and trace.has_begun]
    for trace in judged:
        run = trace.run
        if run.phase.action is Action.SCRIPT:
            yield from _script_repeats(trace, case, schedule)
        elif run.phase.run_number == 1:
            later = [t for t in judged if t.run.repeat == run.repeat and t.run.phase.run_number == 2]
            resumed = _measure(later[0], case, later[0].run.folder(trace.output), True) if later else None
            yield Repeat(run.repeat, _measure(trace, case, run.folder(trace.output)), resumed)


def _script_repeats(trace: RunStatus, case: Case, schedule: Schedule) -> list[Repeat]:
    """Read the repeats that a script had to make, and any further ones that it made."""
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


def _script_repeat(trace: RunStatus, case: Case, index: int, count: int) -> Repeat:
    assets = trace.run.folder(trace.output)
    # What lies outside the numbered folders can stand for one repeat, but never for several.
    folders = [assets / str(index), assets] if count == 1 else [assets / str(index)]
    number = trace.run.repeat if count == 1 else index

    def first_found(*parts: str, is_resumed: bool = False) -> Measured:
        places = [folder / part for folder in folders for part in parts]
        empty = []
        for place in places:
            found = _measure(trace, case, place, is_resumed, with_logs=count == 1)
            if found.values or found.unreadable:
                return found
            empty += [found.values] if place.is_dir() else []
        return Measured(gathered({}, empty), trace.is_finished)

    if not case.kind.resumes:
        return Repeat(number, first_found(*megatron.RUN_FOLDERS))
    resumed = first_found(*megatron.RESUMED_RUN_FOLDERS, is_resumed=True)
    return Repeat(number, first_found(*megatron.FIRST_RUN_FOLDERS), resumed)


def _measure(
    trace: RunStatus, case: Case, folder: Path, is_resumed: bool = False, with_logs: bool = True
) -> Measured:
    source = replace(case.checks.wanted, resumed_at=case.resume_step if is_resumed else None)
    try:
        run = read_run(folder, source, trace.logs if with_logs else (), hints=not case.not_compared)
        return Measured(run, trace.is_finished)
    except InputError as error:
        if isinstance(error, Ambiguous) and not trace.is_finished:
            return Measured(Measurements(), is_finished=False)  # ranks that were cut off can look so
        return Measured(Measurements(), trace.is_finished, sentence(error))
