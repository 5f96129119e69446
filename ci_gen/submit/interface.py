"""What a caller gives to the attempt loop: the work to run, and the command's context."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.export import Exporter
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.settings import Cluster, NodePaths, Resources
from ci_gen.results.environment import Environment
from ci_gen.results.inputs import PlannedInputs
from ci_gen.submit.copies import CodeCopies, CopyRequest
from ci_gen.submit.live_log import LogBudget


@dataclass(frozen=True)
class AttachInputs:
    """What is needed to decide whether a job that is already submitted is the one that is wanted now."""

    planned: PlannedInputs
    read_environment: Callable[[Path], Environment]  # from the folder of an attempt


@dataclass(frozen=True)
class Workload:
    """One job, as far as a cluster needs to know it."""

    job_id: str
    cluster: Cluster
    resources: Resources
    script: Callable[[NodePaths], str]  # returns the bash that every task runs; has no side effects
    # Gets the output folder of a running attempt at each poll. A reason ends the job, with no retry.
    should_stop: Callable[[Path], str | None] | None = None
    attaching: AttachInputs | None = None  # without it, a job that is already submitted is cancelled
    copy: CopyRequest | None = None  # without it, the job runs in the checkout or in a workdir's copy of that


@dataclass(frozen=True)
class SubmitContext:
    """What the jobs of one command have in common, and where they report their progress."""

    project: Path  # the folder of ci-gen.yaml
    exporter: Exporter  # of the command's snapshot
    run: str  # names the pipeline
    env: Mapping[str, str]
    stop: threading.Event  # set when the command is told to stop
    on_status: Callable[[str], None] = lambda _: None
    on_log: Callable[[str], None] | None = None  # gets the job's log as it grows
    keep_checkpoints: bool = False
    results: Path | None = None  # the project's results folder, needed if a job's folder lies deeper in it
    # A context that is made with `dataclasses.replace` shares these two with the original.
    log_budget: LogBudget = field(default_factory=LogBudget.of_console)
    copies: CodeCopies = field(default_factory=CodeCopies)

    @property
    def snapshot(self) -> Snapshot:
        return self.exporter.snapshot


class WarningStatus(str):
    """A status line that is a warning. It is shown even by a command that hides the passing statuses."""
