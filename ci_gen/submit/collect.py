"""Brings an attempt's files to the results folder, and leaves none there that could mislead the judge."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.text import some
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.hosts.local import HERE
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import TOLD_FILE
from ci_gen.submit.artifacts import remove_secrets
from ci_gen.submit.secrets import Secrets
from ci_gen.submit.workspace import Workspace


def collect(workspace: Workspace, number: int, secrets: Secrets) -> list[str]:
    """Of an attempt that has ended. Says what had to be left out."""
    folder, troubles = workspace.folder, []
    try:
        if workspace.is_staged:
            HERE.remove([folder.attempt(number)])
            troubles = _get(workspace, folder.attempt(number))
    except FileNotFoundError:
        raise Unreachable(
            f"{workspace.host.shown(workspace.home.attempt(number))} has been removed"
        ) from None
    finally:
        secrets.scrub(folder.log(number))
        remove_secrets(folder.output(number), secrets)
    _drop_late_exit_codes(folder, number)
    return troubles


def output_so_far(workspace: Workspace, number: int) -> Path:
    """A running attempt's output, where this machine can read it."""
    if not workspace.host.is_remote:
        return workspace.home.output(number)
    with contextlib.suppress(FileNotFoundError, InputError):  # that is no reason to end the job
        _get(workspace, workspace.folder.output(number))
    return workspace.folder.output(number)


def blank(folder: JobFolder, number: int) -> None:
    """What is here may be only a part of the attempt's files, or an earlier run's."""
    HERE.remove([folder.attempt(number)])
    HERE.write({folder.log(number): ""})


def _get(workspace: Workspace, destination: Path) -> list[str]:
    within = destination.relative_to(workspace.folder.path)
    try:
        trouble = workspace.host.get(workspace.home.path / within, destination)
    finally:
        dropped = _mend_links(destination, f"/{workspace.home.path.name}/{within}/", workspace.host.is_remote)
    return [*filter(None, [trouble]), *[f"links that lead out of it: {some(dropped, 4)}"] * bool(dropped)]


def _mend_links(copy: Path, original: str, is_from_afar: bool) -> list[str]:
    """Points links into the original at the copy. Others from afar would lead to this machine's own files."""
    links = [
        path
        for parent, folders, files in os.walk(copy)
        for name in folders + files
        if (path := Path(parent, name)).is_symlink()
    ]
    for link in links:
        _, is_inside, rest = os.readlink(link).partition(original)
        if is_inside:
            link.unlink()
            link.symlink_to(os.path.relpath(copy / rest, link.parent))
    top = os.path.realpath(copy)
    strays = [link for link in links if is_from_afar and not Path(os.path.realpath(link)).is_relative_to(top)]
    for link in strays:
        link.unlink()
    return [str(link.relative_to(copy)) for link in strays]


def _drop_late_exit_codes(folder: JobFolder, number: int) -> None:
    """A trainer that is told to stop may exit 0, and the run script may live just long enough to note it."""
    told = folder.attempt(number) / TOLD_FILE
    for mark in folder.output(number).glob("**/exit-codes/*.started") if told.exists() else ():
        code = mark.with_suffix("")
        if code.exists() and code.stat().st_mtime_ns >= told.stat().st_mtime_ns:
            code.unlink()
