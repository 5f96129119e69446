"""What ci-gen asks of a forge. The libraries behind it are an extra, and are imported on first use."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import IO, Protocol

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.forges.servers import Server


class Denied(InputError):
    """The server understood the request and said no."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(problem)
        self.status = status


@dataclass(frozen=True)
class Comment:
    number: int
    body: str


@dataclass(frozen=True)
class Archive:
    """The artifacts of one CI job."""

    number: int
    name: str
    size: int
    is_test: bool  # named as the generated pipelines name a test
    passed: bool = False  # False where the forge does not say
    unavailable: str = ""  # why it cannot be downloaded


class Forge(Protocol):
    comment_bytes: int

    def own_comments(self, request: int) -> Iterator[Comment]:
        """The comments on a merge or pull request that the token's owner wrote."""

    def add_comment(self, request: int, body: str) -> None: ...

    def edit_comment(self, request: int, number: int, body: str) -> None: ...

    def archives(self, run: int) -> list[Archive]: ...

    def archive_name(self, job_id: str) -> str: ...

    def download(self, archive: Archive, file: IO[bytes]) -> None: ...


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    with load(server.kind.value).connect(server, project) as forge:
        yield forge


def load(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"ci_gen.forges.{module}")
    except ModuleNotFoundError as error:
        raise bad_input(
            f"the package '{error.name}' is not installed",
            "Install ci-gen with its 'forges' extra, or: pip install requests",
        ) from None
