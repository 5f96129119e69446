"""Which files are a job's code."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.checkout import listed_files
from ci_gen.clusters.hosts.host import Code
from ci_gen.submit.interface import Context


def top_of(context: Context) -> Path:
    """A project may lie in a subfolder of the repository that it tests. A private copy is whole as it is."""
    root = context.checkout.root
    return _repository_of(root) if root == context.project else root


def way_in(context: Context) -> Path:
    """From the top of the code to where jobs start."""
    return context.checkout.root.resolve().relative_to(top_of(context).resolve())


def code_of(context: Context, leave_out: Sequence[Path]) -> Code:
    """All that git does not ignore, edits and submodules included; outside git, everything."""
    top, own = top_of(context).resolve(), [path.resolve() for path in leave_out]
    return Code(top, context.checkout.digest(), lambda: listed_files(top, own))


@functools.cache
def _repository_of(root: Path) -> Path:
    """One that tracks nothing of the project, such as a home folder under git, is none of its business."""
    if git.head_commit(root) is None or not git.index(root):
        return root
    top = git.top_level(root)
    return root if top == root.resolve() else top
