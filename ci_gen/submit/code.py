"""Which files are a job's code, and where the job starts among them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ci_gen.base.files import file_error
from ci_gen.clusters.hosts.host import Code
from ci_gen.submit.interface import Context


def top_of(context: Context) -> Path:
    """Return the top of the code, which lies above a project that is in a subfolder of its repository."""
    return context.private_copy or context.snapshot.location.top


def start_folder(context: Context) -> Path:
    return context.private_copy or context.snapshot.root


def way_in(context: Context) -> Path:
    """From the top of the code to where jobs start."""
    return start_folder(context).resolve().relative_to(top_of(context).resolve())


def code_of(context: Context) -> Code:
    """Return what a cluster with a workdir gets: the snapshot, or the job's private copy of other commits."""
    top, exporter = top_of(context).resolve(), context.exporter
    if context.private_copy:
        return Code(
            top,
            context.snapshot.id,
            names=lambda: _files_in(top),
            is_in_place=lambda: True,
            export=lambda destination: _copy_folder(top, destination),
        )
    return Code(
        top,
        context.snapshot.id,
        names=lambda: exporter.paths_from(top).values(),
        is_in_place=exporter.is_working_tree_unchanged,
        export=lambda destination: exporter.export(top, destination, context.stop.is_set),
    )


def _files_in(top: Path) -> Iterator[str]:
    """Git's own folders are left out, since they borrow their objects from this machine."""
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        links = [name for name in subfolders if os.path.islink(f"{folder}/{name}")]
        for name in files + links:
            yield os.path.relpath(f"{folder}/{name}", top)


def _copy_folder(source: Path, destination: Path) -> None:
    try:
        shutil.copytree(source, destination, symlinks=True, dirs_exist_ok=True)
    except OSError as error:
        raise file_error("write", destination, error) from None
