"""Exports the versions of the code that a command's jobs run in copies, and says which each job needs."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.export import Exporter
from ci_gen.base.files import write_atomic
from ci_gen.base.limits import MIB
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.host import CodeToCopy
from ci_gen.plan import megatron
from ci_gen.plan.private_copy import PrivateCopy
from ci_gen.plan.spec import JobSpec
from ci_gen.results.names import file_name
from ci_gen.runscript.render import OBSERVER_STUB
from ci_gen.submit.copies import CopyRequest

_LARGEST_COPIED_FILE = 4 * MIB  # in a plain copy. A larger file is data, which a link serves as well


class CodeVersions:
    """The versions of the code for these jobs. Each holds what any of the jobs needs added to it."""

    def __init__(self, exporter: Exporter, specs: Sequence[JobSpec], results: Path) -> None:
        self._exporter = exporter
        self._token = os.urandom(6).hex()  # another command in this process may add other files
        self._results = results.resolve()
        self._sides: dict[str, list[JobSpec]] = {}
        for spec in specs:
            for submitted in spec.with_reference:
                for side in submitted.sides:
                    if side.copy:
                        self._sides.setdefault(self._version(side), []).append(side)

    def request(self, spec: JobSpec) -> CopyRequest | None:
        """Return the folder of code that the job needs, or None if it needs no private copy."""
        copy, sides = spec.copy, spec.sides
        if copy is None:
            return None
        parts = {copy.side_folder(side.side, len(sides)): self._code(side) for side in sides}
        marks = []
        if len(sides) > 1:
            # The run script tells by this file's time what has been written since.
            marks.append(os.path.join(os.path.dirname(next(iter(parts))), "began"))
        if copy.takes_turns(len(sides)):
            # A mount needs its folder before the first turn.
            marks += [f"{name}/.ci-gen-mounted" for name in copy.mounted_folders]
        description = " and ".join(side.code_name for side in sides)
        if spec.shares_copy:
            # A build for one image or GPU must not serve another.
            kind = (spec.cluster.name, spec.job.platform.name, spec.job.environment, spec.image, spec.env)
            return CopyRequest(
                f"shared-{short_hash(repr(kind))}", parts, description, True, marks=tuple(marks)
            )
        own_files = tuple(_definition_names(spec, copy))
        return CopyRequest(
            file_name(spec.job.id), parts, description, copy.is_isolated, own_files, tuple(marks)
        )

    def _code(self, side: JobSpec) -> CodeToCopy:
        version = self._version(side)
        return CodeToCopy(version, functools.partial(self._export, self._sides.get(version, [side])))

    def _version(self, side: JobSpec) -> str:
        kind = "isolated" if side.is_isolated else "plain"
        return f"{kind} {side.commit or 'working tree'} {self._token}"

    def _export(self, sides: Sequence[JobSpec], destination: Path) -> None:
        copy, commit = sides[0].copy, sides[0].commit
        assert copy is not None
        top, exporter = copy.code.top, self._exporter
        if not copy.is_isolated:
            exporter.export(top, destination, link_above=_LARGEST_COPIED_FILE)
            _link(self._ignored_paths(top), top, destination)
            return

        if commit:
            Exporter(Snapshot(exporter.snapshot.location, commit), stop=exporter.stop).export(
                top, destination
            )
        else:
            exporter.export(top, destination)
        for name in {name for side in sides for name in side.borrowed_files}:
            exporter.export_file(name, Path(os.path.normpath(destination / copy.code.project / name)))
        _turn_links_inward(top, destination)
        for job in {side.job.id: side.job for side in sides}.values():
            megatron.switch_comparison_off(job, destination)
        if any(side.python.interpreters for side in sides):
            _add_observer_stubs(copy, destination)
        _link(copy.linked, top, destination)

    def _ignored_paths(self, top: Path) -> Iterator[str]:
        """Yield what the working tree has beyond its code, except for results and Python's caches."""
        listing = self._exporter.snapshot.listing
        repositories = [top, *listing.repositories[1:]] if listing and listing.repositories else []
        paths = [folder / name for folder in repositories for name in git.ignored_paths(folder)]
        for path in paths or [top / ".venv"]:
            if (
                path.name != "__pycache__"
                and os.path.lexists(path)
                and not path.is_relative_to(self._results)
            ):
                yield os.path.relpath(path, top)


def _definition_names(spec: JobSpec, copy: PrivateCopy) -> Iterator[str]:
    for path in spec.definition_files:
        if path.resolve().is_relative_to(copy.code.top):
            yield os.path.relpath(path.resolve(), copy.code.top)


def _link(names: Iterable[str], top: Path, destination: Path) -> None:
    for name in sorted(names):
        link = destination / name
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top / name)


def _turn_links_inward(top: Path, copy: Path) -> None:
    """Point each of the copy's links that leads into the working tree at the copy's own file."""
    for folder, subfolders, files in os.walk(copy):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for path in (Path(folder, name) for name in subfolders + files):
            target = Path(os.readlink(path)) if path.is_symlink() else None
            if target and target.is_absolute() and target.is_relative_to(top):
                path.unlink()
                path.symlink_to(os.path.relpath(copy / target.relative_to(top), path.parent))


def _add_observer_stubs(copy: PrivateCopy, destination: Path) -> None:
    """Have Python find the observer also where a script sets PYTHONPATH to one of the code's folders."""
    for folder in {".", copy.code.project, "src", *copy.import_roots}:
        stub = destination / folder / "sitecustomize.py"
        if stub.parent.is_dir() and not os.path.lexists(stub):
            write_atomic(stub, OBSERVER_STUB)
    if (destination / ".git").is_dir():
        write_atomic(destination / ".git/info/exclude", "sitecustomize.py\n")
