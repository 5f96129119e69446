"""Reads what an attempt measured from its output folder: each repeat's metrics, and the hardware it saw."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.judge.logs import read_lines
from ci_gen.judge.run_status import RunStatus
from ci_gen.metrics.logged import Ambiguous
from ci_gen.metrics.read import error_on_one_line, read_run
from ci_gen.metrics.series import Measurements, with_notes_of
from ci_gen.plan import megatron
from ci_gen.plan.case import Case
from ci_gen.plan.job import Job
from ci_gen.plan.schedule import Action, Phase, Run, Schedule, schedule_of


@dataclass(frozen=True)
class Measured:
    """The metrics of one run."""

    values: Measurements
    is_finished: bool  # False if the run ended early, or its script failed
    unreadable: str = ""  # why its metrics cannot be read, if so

    @property
    def has_output(self) -> bool:
        """Whether the run left metrics, readable or not."""
        return bool(self.values or self.unreadable)


@dataclass(frozen=True)
class Repeat:
    """The metrics of one repeat: its uninterrupted run and, in a resume test, its resumed run."""

    number: int
    full: Measured
    resumed: Measured | None = None
    is_last_of_several: bool = False  # the script wrote each repeat over the one before


def read_attempt(job: Job, case: Case, output: Path) -> Iterator[Repeat]:
    """Yield every repeat that began, for a caller that has only the attempt's output folder."""
    schedule = schedule_of(job, case, script_setup=False)
    statuses = [RunStatus.read(run, output, job.tasks) for run in schedule.runs]
    return read_repeats(statuses, case, schedule)


def read_repeats(statuses: Sequence[RunStatus], case: Case, schedule: Schedule) -> Iterator[Repeat]:
    """Yield every repeat that began, with its metrics."""
    judged = [status for status in statuses if status.run.phase.judged and status.has_begun]
    for status in judged:
        run = status.run
        if run.phase.action is Action.SCRIPT:
            yield from _read_script_repeats(status, case, schedule)
        elif run.phase.run_number == 1:
            resumed = _read_resumed_run(run.repeat, judged, case)
            full = _read_metrics(status, case, run.folder(status.output))
            yield Repeat(run.repeat, full, resumed)


def _read_resumed_run(repeat: int, statuses: Sequence[RunStatus], case: Case) -> Measured | None:
    """Return the metrics of the repeat's resumed run, or None if that is not among the statuses."""
    for status in statuses:
        if status.run.repeat == repeat and status.run.phase.run_number == 2:
            return _read_metrics(status, case, status.run.folder(status.output), is_resumed=True)
    return None


def _read_script_repeats(status: RunStatus, case: Case, schedule: Schedule) -> list[Repeat]:
    """Read the repeats that a script had to make, and any further ones that it made."""
    folder = status.run.folder(status.output)
    indexes = list(range(1, schedule.repeats_expected + 1))
    for index in range(schedule.repeats_expected + 1, schedule.repeats_in_script + 1):
        if (folder / str(index)).is_dir():
            indexes.append(index)

    repeats = [_read_script_repeat(status, case, index, is_only=len(indexes) == 1) for index in indexes]
    if len(repeats) > 1 and not any(repeat.full.has_output for repeat in repeats):
        # The script may have written every repeat to the same place.
        last = _read_script_repeat(status, case, index=1, is_only=True)
        if last.full.has_output:
            return [replace(last, is_last_of_several=True)]
    return repeats


def _read_script_repeat(status: RunStatus, case: Case, index: int, is_only: bool) -> Repeat:
    """Read one of a script's repeats from its numbered folder. `is_only` says that there is no other."""
    script_folder = status.run.folder(status.output)
    roots = [script_folder / str(index)]
    number = index
    if is_only:
        # The logs and the files outside the numbered folders can stand for one repeat, but not for several.
        roots.append(script_folder)
        number = status.run.repeat

    def read_first_of(subfolders: Sequence[str], is_resumed: bool = False) -> Measured:
        """Return the metrics of the first folder that has any, or else the hints of all of them."""
        empty_runs = []
        for root in roots:
            for subfolder in subfolders:
                folder = root / subfolder
                measured = _read_metrics(status, case, folder, is_resumed, with_logs=is_only)
                if measured.has_output:
                    return measured
                if folder.is_dir():
                    empty_runs.append(measured.values)
        return Measured(with_notes_of({}, empty_runs), status.is_finished)

    if not case.kind.resumes:
        return Repeat(number, read_first_of(megatron.RUN_FOLDERS))
    resumed = read_first_of(megatron.RESUMED_RUN_FOLDERS, is_resumed=True)
    return Repeat(number, read_first_of(megatron.FIRST_RUN_FOLDERS), resumed)


def _read_metrics(
    status: RunStatus, case: Case, folder: Path, is_resumed: bool = False, with_logs: bool = True
) -> Measured:
    """Read one run's metrics from a folder and its logs. An error is recorded in the result, not raised."""
    resumed_at = case.resume_step if is_resumed else None
    source = replace(case.checks.wanted, resumed_at=resumed_at)
    logs = status.logs if with_logs else []
    try:
        values = read_run(folder, source, logs, hints=not case.not_compared)
    except InputError as error:
        if isinstance(error, Ambiguous) and not status.is_finished:
            return Measured(Measurements(), is_finished=False)  # Ranks that were killed can look ambiguous.
        return Measured(Measurements(), status.is_finished, unreadable=error_on_one_line(error))
    return Measured(values, status.is_finished)


def detected_gpus(output: Path, tasks: int) -> tuple[str, ...]:
    """Return the GPU models that the hardware check found."""
    return _read_hardware_check("GPU", output, tasks)


def detected_driver(output: Path, tasks: int) -> str | None:
    """Return the driver version that the hardware check found, or several with commas between them."""
    versions = _read_hardware_check("driver", output, tasks)
    return ", ".join(versions) or None


def memory_in_use(output: Path, tasks: int) -> str | None:
    """Return how much of a GPU's memory was taken before the trainer started, if that was much."""
    amounts = _read_hardware_check("memory in use:", output, tasks)
    return amounts[0] if amounts else None


def _read_hardware_check(subject: str, output: Path, tasks: int) -> tuple[str, ...]:
    """Return the distinct values that the hardware check logged for a subject, over all tasks."""
    hardware_check = Run(Phase(Action.HARDWARE), 0)
    prefix = f"ci-gen: found {subject} "
    values = []
    for task in range(tasks):
        for line in read_lines(hardware_check.log(output, task)):
            if line.startswith(prefix):
                values.append(line.removeprefix(prefix).strip())
    return tuple(dict.fromkeys(values))
