"""The folder from which a job at another commit runs."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base.export import Exporter
from ci_gen.base.files import write_atomic
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.local import HERE
from ci_gen.launch.definitions import skip_comparison
from ci_gen.plan.case_files import script_golden
from ci_gen.plan.spec import JobSpec, PrivateCopy
from ci_gen.results.folder import JobFolder
from ci_gen.runscript.sides import PARKING, with_own_imports
from ci_gen.submit.interface import Context


def with_own_code(context: Context, spec: JobSpec, folder: JobFolder) -> Context:
    """Return a context whose code is the job's private copy, whether or not that is there yet."""
    if spec.copy is None:
        return context
    return replace(context, private_copy=Path(os.path.abspath(folder.private_code)) / "code")


@contextlib.contextmanager
def private_code(spec: JobSpec, folder: JobFolder, context: Context, inputs_digest: str) -> Iterator[None]:
    """Copy the code of each side. It stays while the job may be on the cluster, for a later launcher."""
    if spec.copy is None or context.private_copy is None:
        yield
        return
    home, code = folder.private_code, context.private_copy
    versions = [inputs_digest, *(side.commit for side in spec.sides)]
    write_atomic(home.parent / ".gitignore", "*\n")
    with HERE.lock(home):
        stamp = home / short_hash(repr(versions), 32)
        try:
            if not (stamp.exists() and folder.submission_file.exists()):
                context.on_status(f"copying {' and '.join(side.code_name for side in spec.sides)}")
                _empty(home)
                for side in spec.sides:
                    _copy(side, spec.copy, context, code / PARKING / side.side)
                for name in spec.copy.mounted:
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


def _copy(side: JobSpec, copy: PrivateCopy, context: Context, destination: Path) -> None:
    exporter = context.exporter
    if side.commit:
        exporter = Exporter(Snapshot(context.snapshot.location, side.commit))
    exporter.export(copy.tree, destination, context.stop.is_set)
    for path in (path.resolve() for path in side.borrowed_files):
        # A test that is newer than the commit; its script may read the model config.
        if path.is_relative_to(copy.tree) and not (own := destination / path.relative_to(copy.tree)).exists():
            write_atomic(own, path.read_bytes())
    for folder, subfolders, files in os.walk(destination):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for name in subfolders + files:
            _follow(Path(folder, name), copy.tree, destination)
    for name in copy.linked:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (destination / name).symlink_to(copy.tree / name)
    job = side.job
    if script_golden(job, None):
        for path in destination.glob(f"**/{job.model}/{job.test_case}/model_config.y*ml"):
            skip_comparison(path)


def _follow(path: Path, tree: Path, copy: Path) -> None:
    """A link or a shell script of the copy must not lead back to the working tree's code."""
    if path.is_symlink():
        if (target := Path(os.readlink(path))).is_absolute() and target.is_relative_to(tree):
            path.unlink()
            path.symlink_to(os.path.relpath(copy / target.relative_to(tree), path.parent))
    elif path.suffix in (".sh", ".bash") and path.is_file():
        script = os.fsdecode(path.read_bytes())
        if "PYTHONPATH=" in script:
            write_atomic(path, os.fsencode(with_own_imports(script)))


def _empty(home: Path) -> None:
    shutil.rmtree(home / "code", ignore_errors=True)
    for stamp in home.glob("[0-9a-f]" * 32):
        stamp.unlink()
