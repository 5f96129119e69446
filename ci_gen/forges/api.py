"""The interface that the GitLab and GitHub clients share.

The clients need `requests`, which is an optional dependency, so they are imported on first use.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import IO, Protocol

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.forges.servers import Server


class RequestDenied(InputError):
    """The server understood a request and refused it. `status` is the HTTP status code."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(problem)
        self.status = status


@dataclass(frozen=True)
class Comment:
    """A comment on a merge or pull request."""

    number: int  # its id on the forge
    body: str


@dataclass(frozen=True)
class Archive:
    """The zip file with the artifacts of one CI job."""

    number: int  # the id of the job on GitLab, and of the artifact on GitHub
    name: str
    size: int  # in bytes
    is_test: bool  # whether its name has the form that generated pipelines give a test job
    passed: bool = False  # also False where the forge does not say
    unavailable: str = ""  # why it cannot be downloaded; empty if it can


class Forge(Protocol):
    """A client for one project on a forge. `request` is always the number of a merge or pull request."""

    comment_bytes: int  # the largest comment that should be posted

    def own_comments(self, request: int) -> Iterator[Comment]:
        """Yield the comments that the token's owner wrote."""

    def add_comment(self, request: int, body: str) -> None:
        """Post a new comment."""

    def edit_comment(self, request: int, number: int, body: str) -> None:
        """Replace the text of the comment with this number."""

    def archives(self, run: int) -> list[Archive]:
        """Return the archives of a pipeline or a workflow run."""

    def archive_name(self, job_id: str) -> str:
        """Return the name of the archive that holds the results of this ci-gen job."""

    def download(self, archive: Archive, file: IO[bytes]) -> None:
        """Write the archive's content to a seekable file."""


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    """Open a GitLab or GitHub client for a project, which is named by its path or its id."""
    client_module = import_client_module(server.kind.value)
    with client_module.connect(server, project) as forge:
        yield forge


def import_client_module(module: str) -> ModuleType:
    """Import a module of this package that needs the `forges` extra. Raise if that is not installed."""
    try:
        return importlib.import_module(f"ci_gen.forges.{module}")
    except ModuleNotFoundError as error:
        raise bad_input(
            f"the package '{error.name}' is not installed",
            "Install ci-gen with its 'forges' extra, or: pip install requests",
        ) from None
