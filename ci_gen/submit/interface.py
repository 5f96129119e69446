"""What the attempt loop and its caller know of each other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ci_gen.clusters.settings import Resources, Site
from ci_gen.results.result import Attempt


@dataclass(frozen=True)
class Review:
    attempt: Attempt  # with its cause as the judge sees it
    continues: bool = False  # asks for a further window, which spends no retry


class Workload(Protocol):
    @property
    def job_id(self) -> str: ...

    @property
    def resources(self) -> Resources: ...

    def script(self, site: Site) -> str:
        """The bash script that every task runs. Pure."""

    def review(self, attempt: Attempt, output: Path) -> Review:
        """Judges what an attempt left. Called once for each attempt, in order."""


@dataclass(frozen=True)
class Context:
    root: Path
    run: str
    env: Mapping[str, str]
    stop: threading.Event
    on_status: Callable[[str], None]
    on_log: Callable[[str], None] | None = None
    keep_checkpoints: bool = False
