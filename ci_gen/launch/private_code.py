"""The folder from which a job at another commit runs."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.checkout import Checkout, listed_files
from ci_gen.base.copies import copy_commit, copy_working_tree
from ci_gen.base.files import write_atomic
from ci_gen.clusters.hosts.local import HERE
from ci_gen.launch.definitions import skip_comparison
from ci_gen.launch.prepare import Prepared
from ci_gen.plan.case_files import script_golden
from ci_gen.results.folder import JobFolder
from ci_gen.runscript.sides import PARKING, Side, Sides, with_own_imports
from ci_gen.submit.interface import Context


def with_own_code(context: Context, sides: Sides | None, folder: JobFolder) -> Context:
    """Its checkout is the copy, whether or not that is there yet."""
    if sides is None:
        return context
    own, commit = context.checkout, sides.all[-1].commit
    commits = {f"{PARKING}/{side.name}": side.commit for side in sides.all if side.commit}
    root = Path(os.path.abspath(folder.private_code)) / "code"
    if commit:
        return replace(context, checkout=Checkout(root, commit, files=commits))
    return replace(context, checkout=replace(own, root=root, files={**own.files, **commits}))


@contextlib.contextmanager
def private_code(prepared: Prepared, folder: JobFolder, context: Context) -> Iterator[None]:
    """It stays for as long as the job may be on the cluster, so that a later launcher can attach."""
    if (sides := prepared.sides) is None:
        yield
        return
    home, code, digest = folder.private_code, context.checkout.root, context.checkout.digest()
    write_atomic(home.parent / ".gitignore", "*\n")
    with HERE.lock(home):
        stamp = home / digest
        try:
            if not (stamp.exists() and folder.submission_file.exists()):
                context.on_status(f"copying {' and '.join(side.words for side in sides.all)}")
                _empty(home)
                for side in sides.all:
                    _copy(side, sides, prepared, code / PARKING / side.name)
                for name in sides.mounted:
                    write_atomic(
                        code / name / ".ci-gen-mounted", ""
                    )  # a mount needs it before the first turn
                stamp.touch()
            yield
        finally:
            if not folder.submission_file.exists():
                _empty(home)
    with contextlib.suppress(OSError):
        home.rmdir()


def _copy(side: Side, sides: Sides, prepared: Prepared, copy: Path) -> None:
    if side.commit:
        copy_commit(sides.tree, side.commit, copy)
        for path in (path.resolve() for path in prepared.definitions):
            # A test that is newer than the commit; its script may read the model config.
            if path.is_relative_to(sides.tree) and not (own := copy / path.relative_to(sides.tree)).exists():
                write_atomic(own, path.read_bytes())
    else:
        copy_working_tree(sides.tree, git.require_commit(sides.tree, "HEAD"), copy, sides.own_folders)
    for path in list(listed_files(copy, ())):
        _follow(path, sides.tree, copy)
    for name in sides.linked:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).symlink_to(sides.tree / name)
    job = side.work.job
    if script_golden(job, None):
        for path in copy.glob(f"**/{job.model}/{job.test_case}/model_config.y*ml"):
            skip_comparison(path)


def _follow(path: Path, tree: Path, copy: Path) -> None:
    """A link or a shell script of the copy must not lead back to the working tree's code."""
    if path.is_symlink():
        if (target := Path(os.readlink(path))).is_absolute() and target.is_relative_to(tree):
            path.unlink()
            path.symlink_to(os.path.relpath(copy / target.relative_to(tree), path.parent))
    elif path.suffix in (".sh", ".bash") and "PYTHONPATH=" in (script := os.fsdecode(path.read_bytes())):
        write_atomic(path, os.fsencode(with_own_imports(script)))


def _empty(home: Path) -> None:
    shutil.rmtree(home / "code", ignore_errors=True)
    for stamp in home.glob("[0-9a-f]" * 32):
        stamp.unlink()
