"""What the attempt loop and its caller know of each other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ci_gen.base.export import Exporter
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.settings import Cluster, NodePaths, Resources
from ci_gen.results.environment import Environment
from ci_gen.results.inputs import PlannedInputs
from ci_gen.results.result import Attempt
from ci_gen.submit.copies import CodeCopies, CopyRequest
from ci_gen.submit.live_log import LogBudget


class Judged(Protocol):
    @property
    def attempt(self) -> Attempt:
        """With its cause as the judge sees it."""

    @property
    def next_attempt(self) -> str | None:
        """Why a further attempt is needed, which spends no retry."""

    @property
    def has_progressed(self) -> bool:
        """Whether a release test got further, which restores its retries."""


@dataclass(frozen=True)
class Attaching:
    """What it takes to tell whether a job that is already submitted is this one."""

    planned: PlannedInputs
    read_environment: Callable[[Path], Environment]  # from the folder of an attempt


@dataclass(frozen=True)
class Workload:
    job_id: str
    cluster: Cluster
    resources: Resources
    script: Callable[[NodePaths], str]  # the bash that every task runs; pure
    # Gets the output folder of a running attempt at each poll. A reason ends the job, with no retry.
    should_stop: Callable[[Path], str | None] | None = None
    attaching: Attaching | None = None  # without it, a job that is already submitted is cancelled
    copy: CopyRequest | None = None  # without it, the job runs in the checkout or in a workdir's copy of that


@dataclass(frozen=True)
class SubmitContext:
    project: Path  # the folder of ci-gen.yaml
    exporter: Exporter  # of the command's snapshot
    run: str
    env: Mapping[str, str]
    stop: threading.Event
    on_status: Callable[[str], None] = lambda _: None
    on_log: Callable[[str], None] | None = None
    keep_checkpoints: bool = False
    results: Path | None = None  # the project's results folder, where a job's folder lies deeper in it
    log_room: LogBudget = field(default_factory=LogBudget.of_console)  # copies of a context share it
    copies: CodeCopies = field(default_factory=CodeCopies)  # likewise

    @property
    def snapshot(self) -> Snapshot:
        return self.exporter.snapshot
