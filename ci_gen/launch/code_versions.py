"""Exports the versions of the code for jobs that run in a private copy, and says which each job needs.

An isolated copy serves a comparison between commits, and has only the code and the 'linked_paths'.
A plain copy keeps a script from editing the checkout, and links to all files that git ignores.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.export import Exporter
from ci_gen.base.files import write_atomic
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.host import LARGEST_COPIED_FILE, CodeToCopy
from ci_gen.plan import megatron
from ci_gen.plan.private_copy import PrivateCopy
from ci_gen.plan.spec import JobSpec
from ci_gen.results.names import file_name
from ci_gen.runscript.render import OBSERVER_STUB
from ci_gen.submit.copies import CopyRequest


class CodeVersions:
    """The versions of the code that some jobs run. Each is exported with what any of its jobs needs added.

    A "side" is the spec of a job for one version. Under --against, a job has two.
    """

    def __init__(self, exporter: Exporter, specs: Sequence[JobSpec], results: Path) -> None:
        self._exporter = exporter
        self._results = results.resolve()
        # Part of each version's id, since another command in this process may add other files to the code.
        self._token = os.urandom(6).hex()
        self._sides_by_version: dict[str, list[JobSpec]] = {}
        for spec in specs:
            for submitted in spec.with_reference:
                for side in submitted.sides:
                    if side.copy:
                        self._sides_by_version.setdefault(self._version_id(side), []).append(side)

    def copy_request(self, spec: JobSpec) -> CopyRequest | None:
        """Return the folder of code that the job needs, or None if it needs no private copy."""
        copy = spec.copy
        if copy is None:
            return None
        sides = spec.sides
        parts = {}
        for side in sides:
            parts[copy.side_folder(side.side, len(sides))] = self._code_of(side)
        marks = _marker_files(copy, list(parts), len(sides))
        description = " and ".join(side.code_name for side in sides)

        if spec.shares_copy:
            # A build for one image or GPU must not serve another.
            target = (spec.cluster.name, spec.job.platform.name, spec.job.environment, spec.image, spec.env)
            name = f"shared-{short_hash(repr(target))}"
            return CopyRequest(name, parts, description, is_isolated=True, marks=marks)

        is_editable = bool(spec.job.recipe.script)
        return CopyRequest(file_name(spec.job.id), parts, description, copy.is_isolated, is_editable, marks)

    def _version_id(self, side: JobSpec) -> str:
        kind = "isolated" if side.is_isolated else "plain"
        return f"{kind} {side.commit or 'working tree'} {self._token}"

    def _code_of(self, side: JobSpec) -> CodeToCopy:
        version_id = self._version_id(side)
        sides_of_version = self._sides_by_version.get(version_id, [side])
        return CodeToCopy(version_id, functools.partial(self._export, sides_of_version))

    def _export(self, sides: Sequence[JobSpec], destination: Path) -> None:
        """Write the version of the code that all of these sides run."""
        copy = sides[0].copy
        assert copy is not None
        if copy.is_isolated:
            self._export_isolated(sides, copy, destination)
            return
        top = copy.code.top
        self._exporter.export(top, destination, link_above=LARGEST_COPIED_FILE)
        _link_to_working_tree(self._ignored_paths(top), top, destination)

    def _export_isolated(self, sides: Sequence[JobSpec], copy: PrivateCopy, destination: Path) -> None:
        """Write a commit or the working tree, and prepare it for a comparison with another version."""
        top = copy.code.top
        working_tree = self._exporter
        commit = sides[0].commit
        if commit:
            snapshot = Snapshot(working_tree.snapshot.location, commit)
            Exporter(snapshot, stop=working_tree.stop).export(top, destination)
        else:
            working_tree.export(top, destination)

        borrowed_files: set[str] = set()
        for side in sides:
            borrowed_files.update(side.borrowed_files)
        for name in borrowed_files:
            path = os.path.normpath(destination / copy.code.project / name)
            working_tree.export_file(name, Path(path))

        _redirect_links_into_copy(top, destination)
        jobs_by_id = {side.job.id: side.job for side in sides}
        for job in jobs_by_id.values():
            megatron.switch_comparison_off(job, destination)
        if any(side.python.interpreters for side in sides):
            _add_observer_stubs(copy, destination)
        _link_to_working_tree(copy.linked, top, destination)

    def _ignored_paths(self, top: Path) -> list[str]:
        """Return what the working tree has beyond its code, except for results and Python's caches."""
        paths = []
        listing = self._exporter.snapshot.listing
        if listing and listing.repositories:
            submodules = listing.repositories[1:]
            for repository in (top, *submodules):
                paths += [repository / name for name in git.ignored_paths(repository)]
        if not paths:
            paths = [top / ".venv"]

        names = []
        for path in paths:
            if path.name == "__pycache__" or path.is_relative_to(self._results):
                continue
            if os.path.lexists(path):
                names.append(os.path.relpath(path, top))
        return names


def _marker_files(copy: PrivateCopy, side_folders: Sequence[str], side_count: int) -> tuple[str, ...]:
    """Return the empty files that the run script expects in the folder of code."""
    markers = []
    if side_count > 1:
        # The run script tells by this file's time what has been written since.
        markers.append(os.path.join(os.path.dirname(side_folders[0]), "began"))
    if copy.takes_turns(side_count):
        # A mount needs its folder before the first turn.
        markers += [f"{name}/.ci-gen-mounted" for name in copy.mounted_folders]
    return tuple(markers)


def _link_to_working_tree(names: Iterable[str], top: Path, destination: Path) -> None:
    """Give the copy a symbolic link to each of these paths of the working tree, unless it has its own."""
    for name in sorted(names):
        link = destination / name
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(top / name)


def _redirect_links_into_copy(top: Path, copy: Path) -> None:
    """Point each of the copy's absolute links that leads into the working tree at the copy's own file."""
    for folder, subfolders, files in os.walk(copy):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for name in subfolders + files:
            link = Path(folder, name)
            if not link.is_symlink():
                continue
            target = Path(os.readlink(link))
            if target.is_absolute() and target.is_relative_to(top):
                target_in_copy = copy / target.relative_to(top)
                link.unlink()
                link.symlink_to(os.path.relpath(target_in_copy, link.parent))


def _add_observer_stubs(copy: PrivateCopy, destination: Path) -> None:
    """Have Python find the observer also where a script sets PYTHONPATH to one of the code's folders."""
    for folder in {".", copy.code.project, "src", *copy.import_roots}:
        stub = destination / folder / "sitecustomize.py"
        if stub.parent.is_dir() and not os.path.lexists(stub):
            write_atomic(stub, OBSERVER_STUB)
    if (destination / ".git").is_dir():
        write_atomic(destination / ".git/info/exclude", "sitecustomize.py\n")
