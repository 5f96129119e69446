"""The progress of jobs: a line an event, or on a terminal a live block under the finished jobs."""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable

import click

from ci_gen.base.errors import CiGenError
from ci_gen.base.scalars import format_duration
from ci_gen.cli.output import emit
from ci_gen.reports.outcome import Outcome
from ci_gen.results.result import Result

_SHOWN_JOBS = 8


class LogDisplay:
    """For one job: its log, with a line for each event."""

    def __init__(self) -> None:
        self.on_log: Callable[[str], None] | None = lambda text: click.echo(text, nl=False, color=True)

    def status(self, job_id: str, text: str) -> None:
        emit(f"ci-gen: {text}")

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None:
        pass


class ProgressDisplay:
    on_log: Callable[[str], None] | None = None

    def __init__(self, total: int) -> None:
        self.total = total
        self.done = 0
        self.active: dict[str, str] = {}
        self.is_live = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self.block_lines = 0
        self.lock = threading.Lock()

    def status(self, job_id: str, text: str) -> None:
        with self.lock:
            self.active[job_id] = text
            self._show(None if self.is_live else f"{job_id}: {text}")

    def finished(self, job_id: str, outcome: Result | CiGenError) -> None:
        with self.lock:
            self.active.pop(job_id, None)
            self.done += 1
            if isinstance(outcome, Result):
                label = click.style(
                    Outcome.of(outcome).label, fg="red" if outcome.status.exit_code else "green"
                )
                what = f"{label} {job_id} ({format_duration(outcome.seconds)})"
            else:
                what = f"{click.style('ERROR', fg='red', bold=True)} {job_id}"
            self._show(f"[{self.done:>{len(str(self.total))}}/{self.total}] {what}")

    def close(self) -> None:
        with self.lock:
            self._erase()

    def _show(self, line: str | None) -> None:
        self._erase()
        if line:
            emit(line)
        if self.is_live and self.done < self.total:
            waiting = self.total - self.done - len(self.active)
            block = [f"  {job_id}: {text}" for job_id, text in list(self.active.items())[:_SHOWN_JOBS]]
            block.append(f"{self.done} of {self.total} done, {len(self.active)} active, {waiting} waiting")
            # A line that wrapped could not be erased again.
            width = shutil.get_terminal_size().columns - 1
            emit("\n".join(click.style(text[:width], dim=True) for text in block))
            self.block_lines = len(block)

    def _erase(self) -> None:
        if self.block_lines:
            click.echo(f"\x1b[{self.block_lines}F\x1b[J", nl=False, color=True)
            self.block_lines = 0


class SlowRunStatuses:
    """Shows what a search's runs are waiting for, but only after a minute in which nothing was printed.

    A quick search thus prints one line for each run, and a job that is stuck in a queue still shows.
    """

    def __init__(self, say: Callable[[str], None], quiet_seconds: float = 60.0) -> None:
        self._say = say
        self._quiet_seconds = quiet_seconds
        self._unprinted: dict[str, str] = {}
        self._last_printed = time.monotonic()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._print_when_quiet, daemon=True).start()

    def add(self, run: str, status: str) -> None:
        """Note a run's newest status."""
        with self._lock:
            self._unprinted[run] = status

    def say_result(self, line: str) -> None:
        """Print one of the search's own lines, which makes the statuses so far old news."""
        with self._lock:
            self._unprinted.clear()
            self._last_printed = time.monotonic()
            self._say(line)

    def close(self) -> None:
        """Stop printing statuses."""
        self._closed.set()

    def _print_when_quiet(self) -> None:
        while not self._closed.wait(self._quiet_seconds / 10):
            with self._lock:
                if time.monotonic() - self._last_printed < self._quiet_seconds:
                    continue
                for run, status in self._unprinted.items():
                    self._say(f"  {run}: {status}")
                    self._last_printed = time.monotonic()
                self._unprinted.clear()
