"""The state of one scheduled run, read from the exit codes and logs that the run script left."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.scalars import INTEGER
from ci_gen.judge.hidden_errors import find_hidden_error
from ci_gen.judge.logs import read_lines, tail
from ci_gen.plan.schedule import Run

_RUN_SCRIPT_PREFIX = "ci-gen: "


@dataclass(frozen=True)
class RunStatus:
    """How far one run got, in each of the job's tasks."""

    run: Run
    output: Path
    exit_codes: tuple[int | None, ...]  # for each task; None where it left none
    hidden_error: str | None = None  # what ended a program whose exit code a wrapper hid; it counts as code 1

    @classmethod
    def read(cls, run: Run, output: Path, tasks: int, may_avoid_observer: bool = False) -> RunStatus:
        """Read the run's exit codes from the output folder. If all are 0, look for a hidden error."""
        codes = [_read_exit_code(run.exit_code_file(output, task)) for task in range(tasks)]
        if run.phase.runs_program and not run.phase.may_fail and set(codes) == {0}:
            for task in range(tasks):
                notes = run.exceptions_file(output, task)
                log = run.log(output, task)
                error = find_hidden_error(notes, log, run.folder(output), may_avoid_observer)
                if error:
                    codes[task] = 1
                    return cls(run, output, tuple(codes), error)
        return cls(run, output, tuple(codes))

    @property
    def has_begun(self) -> bool:
        return any(path.exists() for path in self.logs)

    @property
    def had_other_code(self) -> bool:
        """Whether it failed because an installed package or its image was not the code under test."""
        return any(self.run.other_code_file(self.output, task).exists() for task in self.failed_tasks)

    @property
    def is_finished(self) -> bool:
        """Whether every task ran it to the end, and it either succeeded or is allowed to fail."""
        if None in self.exit_codes:
            return False
        if any(self.exit_codes):
            return self.run.phase.may_fail
        return not self.unstarted_tasks

    @property
    def unstarted_tasks(self) -> list[int]:
        """The tasks that ended before they got to the step's own program."""
        phase = self.run.phase
        if not phase.runs_program:
            return []
        task_count = 1 if phase.first_task_only else len(self.exit_codes)
        unstarted = []
        for task in range(task_count):
            has_ended = self.exit_codes[task] is not None
            if has_ended and not self.run.started_file(self.output, task).exists():
                unstarted.append(task)
        return unstarted

    @property
    def failed_tasks(self) -> list[int]:
        """The tasks that failed, the earliest first, since the others may only have lost their peer."""

        def exit_time(task: int) -> int:
            return self.run.exit_code_file(self.output, task).stat().st_mtime_ns

        failed = [task for task, code in enumerate(self.exit_codes) if code]
        return sorted(failed, key=exit_time)

    @property
    def logs(self) -> list[Path]:
        """The log of each task."""
        return [self.run.log(self.output, task) for task in range(len(self.exit_codes))]

    @property
    def first_failed_log(self) -> Path | None:
        """The log of the task that failed first, or None if none failed."""
        failed_tasks = self.failed_tasks
        if not failed_tasks:
            return None
        return self.logs[failed_tasks[0]]

    def log_matches(self, pattern: str) -> bool:
        """Return whether the regular expression matches a line of any task's log."""
        compiled = re.compile(pattern)
        for log in self.logs:
            if any(compiled.search(line) for line in read_lines(log)):
                return True
        return False

    def run_script_message(self) -> str:
        """Return the run script's own message, if the first failed task's log ends with one."""
        log = self.first_failed_log
        if log is None:
            return ""
        lines = tail(log).splitlines()
        if lines and lines[-1].startswith(_RUN_SCRIPT_PREFIX):
            return lines[-1].removeprefix(_RUN_SCRIPT_PREFIX)
        return ""


def _read_exit_code(path: Path) -> int | None:
    """Return the number in the file, or None if it is missing or holds anything else."""
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return None
    if INTEGER.fullmatch(text):
        return int(text)
    return None
