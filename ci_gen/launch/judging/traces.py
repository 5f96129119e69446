"""What the run script left in an attempt's output folder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.scalars import INTEGER
from ci_gen.runscript.phases import Action, Phase, Run

_TAIL_BYTES = 4000
_MAX_LINE = 1 << 16
_FOUND_GPU = "ci-gen: found GPU "


@dataclass(frozen=True)
class Trace:
    """One run, as its files tell it."""

    run: Run
    output: Path
    exit_codes: tuple[int | None, ...]  # for each task; None where it left none

    @classmethod
    def read(cls, run: Run, output: Path, tasks: int) -> Trace:
        return cls(run, output, tuple(_exit_code(run.exit_code_file(output, task)) for task in range(tasks)))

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
        return any(search(line) for path in self.logs for line in _lines(path))

    def own_message(self) -> str:
        """The last thing that the run script itself said about a failure."""
        lines = tail(self.logs[self.failed_tasks[0]]).splitlines() if self.failed_tasks else []
        is_own = bool(lines) and lines[-1].startswith("ci-gen: ")
        return lines[-1].removeprefix("ci-gen: ") if is_own else ""


def detected_gpus(output: Path, tasks: int) -> tuple[str, ...]:
    logs = (Run(Phase(Action.HARDWARE), 0).log(output, task) for task in range(tasks))
    found = (
        line.removeprefix(_FOUND_GPU) for log in logs for line in _lines(log) if line.startswith(_FOUND_GPU)
    )
    return tuple(dict.fromkeys(name.strip() for name in found))


def tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, 2) - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return text.partition("\n")[2] or text if start else text


def _lines(path: Path) -> Iterator[str]:
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            yield from iter(lambda: file.readline(_MAX_LINE), "")


def _exit_code(path: Path) -> int | None:
    try:
        text = path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return None
    return int(text) if INTEGER.fullmatch(text) else None
