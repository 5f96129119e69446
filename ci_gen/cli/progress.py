"""Shows the progress of running jobs: for one job, for many, and for the runs of a search."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Callable

import click

from ci_gen.base.errors import CiGenError
from ci_gen.base.scalars import format_duration
from ci_gen.cli.output import emit, is_interactive_terminal
from ci_gen.reports.outcome import Outcome
from ci_gen.results.result import Result
from ci_gen.submit.interface import WarningStatus

_MAX_ACTIVE_JOBS_SHOWN = 8


class LogDisplay:
    """Shows the progress of one job: its log, and a line for each change of its status."""

    def __init__(self) -> None:
        self.on_log: Callable[[str], None] | None = _print_log_text

    def status(self, job_id: str, text: str) -> None:
        """Print the job's new status."""
        emit(f"ci-gen: {text}")

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None:
        """Do nothing, since the command prints the result itself."""


def _print_log_text(text: str) -> None:
    """Print a piece of a job's log as it is, with its colours."""
    click.echo(text, nl=False, color=True)


class ProgressDisplay:
    """Shows the progress of many jobs, with a line for each job that finishes.

    On a terminal, the active jobs stand in a block below those lines, which is redrawn at each event.
    Elsewhere, each change of status gets a line. The jobs' threads may call the methods at any time.
    """

    on_log: Callable[[str], None] | None = None  # The jobs' logs are not shown.

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._status_by_job: dict[str, str] = {}  # of the active jobs
        self._is_live = is_interactive_terminal()
        self._block_height = 0
        self._lock = threading.Lock()

    def status(self, job_id: str, text: str) -> None:
        """Show a job's new status."""
        with self._lock:
            self._status_by_job[job_id] = text
            if self._is_live:
                self._erase_block()
                self._draw_block()
            else:
                emit(f"{job_id}: {text}")

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None:
        """Print the line of a job that has finished."""
        with self._lock:
            self._status_by_job.pop(job_id, None)
            self._done += 1
            digits = len(str(self._total))
            self._erase_block()
            emit(f"[{self._done:>{digits}}/{self._total}] {_describe_outcome(job_id, outcome)}")
            if self._is_live:
                self._draw_block()

    def close(self) -> None:
        """Erase the block of active jobs."""
        with self._lock:
            self._erase_block()

    def _draw_block(self) -> None:
        """Print the active jobs and the totals, unless all jobs are done."""
        if self._done >= self._total:
            return
        active = list(self._status_by_job.items())
        waiting = self._total - self._done - len(active)
        lines = [f"  {job_id}: {text}" for job_id, text in active[:_MAX_ACTIVE_JOBS_SHOWN]]
        lines.append(f"{self._done} of {self._total} done, {len(active)} active, {waiting} waiting")

        # A line that wrapped could not be erased again.
        width = shutil.get_terminal_size().columns - 1
        emit("\n".join(click.style(line[:width], dim=True) for line in lines))
        self._block_height = len(lines)

    def _erase_block(self) -> None:
        if not self._block_height:
            return
        move_up = f"\x1b[{self._block_height}F"
        erase_below = "\x1b[J"
        click.echo(move_up + erase_below, nl=False, color=True)
        self._block_height = 0


def _describe_outcome(job_id: str, outcome: Result | CiGenError) -> str:
    """Return a coloured label and the job's id, with its duration if it has a result."""
    if not isinstance(outcome, Result):
        label = click.style("ERROR", fg="red", bold=True)
        return f"{label} {job_id}"
    color = "red" if outcome.status.exit_code else "green"
    label = click.style(Outcome.of(outcome).label, fg=color)
    return f"{label} {job_id} ({format_duration(outcome.seconds)})"


class SlowRunStatuses:
    """Shows what a search's runs are waiting for, but only after a minute in which nothing was printed.

    A quick search thus prints one line for each run, and a job that is stuck in a queue still shows.
    """

    def __init__(self, print_line: Callable[[str], None], quiet_seconds: float = 60.0) -> None:
        self._print_line = print_line
        self._quiet_seconds = quiet_seconds
        self._unprinted: dict[str, str] = {}
        self._last_printed = time.monotonic()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._print_when_quiet, daemon=True).start()

    def add(self, run: str, status: str) -> None:
        """Remember a run's newest status, or print it at once if it is a warning."""
        with self._lock:
            if isinstance(status, WarningStatus):
                self._print_line(f"  {run}: {status}")
            else:
                self._unprinted[run] = status

    def print_result(self, line: str) -> None:
        """Print one of the search's own lines, and forget the statuses so far, which it supersedes."""
        with self._lock:
            self._unprinted.clear()
            self._last_printed = time.monotonic()
            self._print_line(line)

    def close(self) -> None:
        """Stop printing statuses."""
        self._closed.set()

    def _print_when_quiet(self) -> None:
        """Print the remembered statuses whenever it has been quiet for long enough, until closed."""
        while not self._closed.wait(self._quiet_seconds / 10):
            with self._lock:
                if time.monotonic() - self._last_printed < self._quiet_seconds:
                    continue
                for run, status in self._unprinted.items():
                    self._print_line(f"  {run}: {status}")
                    self._last_printed = time.monotonic()
                self._unprinted.clear()
