"""Plans how a job runs from a copy of the code, with every path to the working tree leading to the copy."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE, Mount, configured_mounts
from ci_gen.clusters.settings import Cluster

_SIDES_FOLDER = ".ci-gen-sides"  # holds both sides of --against, where they take turns in one folder
_ABSOLUTE_PATH = re.compile(r"(?<![\w$}./-])(?:/[\w.+@-]+)+")


@dataclass(frozen=True)
class CodePaths:
    """Where the working tree is, and which paths in it belong to the code."""

    top: Path
    project: str  # the project's folder, from the top
    names: frozenset[str]  # the code's files and folders, from the top

    @classmethod
    def of(cls, snapshot: Snapshot, top: Path, commit: str | None = None) -> CodePaths:
        """Collect the paths of the working tree, and those of the commit too."""
        project = os.path.relpath(snapshot.root.resolve(), top)
        commit_files = snapshot.files_at(commit) or ()
        files = {os.path.normpath(f"{project}/{name}") for name in (*commit_files, *snapshot.stamps)}
        folders = _with_parents({os.path.dirname(name) for name in files})
        return cls(top, project, frozenset(files | folders))

    @functools.cached_property
    def variables_above(self) -> tuple[tuple[str, str], ...]:
        """Each variable that names a folder above the working tree, with the path from there to its top."""
        return _variables_above(self.top, tuple(os.environ.items()))

    def written_paths(self) -> list[str]:
        """Return the ways in which a command may spell the top of the working tree, such as `~/code`."""
        paths = [str(self.top)]
        for variable, rest in self.variables_above:
            paths += [f"${variable}/{rest}", f"${{{variable}}}/{rest}"]
            if variable == "HOME":
                paths.append(f"~/{rest}")
        return paths

    def aliases_in(self, commands: Iterable[str]) -> tuple[str, ...]:
        """Return the other paths, through a link or a mount, by which the commands reach the working tree."""
        named = _ABSOLUTE_PATH.findall(" ".join(commands))
        candidates = _with_parents(named) - {str(self.top)}
        aliases = [path for path in candidates if os.path.isdir(path) and self.top.samefile(path)]
        return tuple(sorted(aliases))


@functools.lru_cache(maxsize=1)  # lint asks again for each job that it tries
def _variables_above(top: Path, environment: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    variables = []
    for name, value in environment:
        if name == "PWD" or not value.startswith("/"):
            continue
        folder = Path(os.path.realpath(value))
        if folder in top.parents:
            variables.append((name, os.path.relpath(top, folder)))
    return tuple(variables)


@dataclass(frozen=True)
class PrivateCopy:
    """How one job runs from a copy of the code. Paths are from the top of the code."""

    code: CodePaths
    # An isolated copy stands for one version, and must take no code from the working tree or another copy.
    # Any other only keeps a script's edits out of the checkout, and links to all that git ignores.
    is_isolated: bool
    aliases: tuple[str, ...] = ()  # other absolute paths by which the job's commands name the working tree
    linked: tuple[str, ...] = ()  # paths that git ignores, and that even an isolated copy links to
    import_roots: tuple[str, ...] = ()  # the folders from which installing the project would take packages
    mounts: tuple[str, ...] = ()  # the cluster's setting, changed to point to the copy
    followed_mounts: tuple[Mount, ...] = ()  # those that show a folder of the code

    @property
    def mounted_folders(self) -> list[str]:
        """The folders that must stay in place, because a mount shows them or one below them."""
        sources = [mount.source for mount in self.followed_mounts]
        return sorted(_with_parents(sources) - {"."})

    def side_folder(self, side: str, sides: int) -> str:
        """Return where a side's files are put, from the folder that the job is given. `sides` is 1 or 2."""
        if sides == 1:
            return "."
        if self.takes_turns(sides):
            return f"{_SIDES_FOLDER}/{side}"
        return side

    def takes_turns(self, sides: int) -> bool:
        """Return whether the sides are moved into one folder in turn, which is how a mount shows each."""
        return sides > 1 and bool(self.followed_mounts)


def plan_copy(
    code: CodePaths,
    cluster: Cluster,
    in_container: bool,
    commands: Sequence[str],
    *,
    is_isolated: bool,
    linked: tuple[str, ...] = (),
) -> PrivateCopy:
    """Plan a job's copy. `commands` are its shell texts. Raise if a mount cannot be pointed to the copy."""
    copy = PrivateCopy(code, is_isolated, linked=linked, mounts=cluster.common.mounts)
    if in_container:
        return _with_container_mounts(copy, cluster)
    if cluster.common.host:
        return copy  # Links and mounts on another machine cannot be seen from here.
    return replace(copy, aliases=code.aliases_in(commands))


def _with_container_mounts(copy: PrivateCopy, cluster: Cluster) -> PrivateCopy:
    """Return the copy with the cluster's mounts, changed so that those of the code show the copy."""
    code = copy.code
    entries = []
    followed = []
    targets = set()
    for entry in mount_entries(cluster):
        mount = _parse_mount(entry, cluster, code.top / code.project)
        if mount is None or not os.path.isabs(mount.source):
            entries.append(entry)  # The back end reads it, or says what is wrong with it.
            continue
        targets.add(mount.target)
        source = os.path.relpath(os.path.realpath(mount.source), code.top)
        if source in code.names and _can_point_to_copy(mount, entry, cluster, copy.is_isolated):
            relative_mount = replace(mount, source=source)
            followed.append(relative_mount)
            entries.append(f"${CODE_VARIABLE}/{_escape_dollars(relative_mount)}")
        elif source.startswith(".."):
            entries.append(entry)  # It lies outside the working tree.
        else:
            # As written, its source may be relative to the project, and the job starts from the copy.
            entries.append(_escape_dollars(mount))

    # The container must also see what the copy's links lead to.
    link_mounts = []
    if not cluster.common.workdir:
        link_mounts = [_escape_dollars(path) for path in _link_targets(copy) if path not in targets]
    return replace(copy, mounts=(*link_mounts, *entries), followed_mounts=tuple(followed))


def _link_targets(copy: PrivateCopy) -> list[str]:
    """Return the absolute paths in the working tree that hold everything the copy links to."""
    if copy.is_isolated:
        return [str(copy.code.top / name) for name in copy.linked]
    return [str(copy.code.top)]


def mount_entries(cluster: Cluster) -> list[str]:
    """Return each of the cluster's mounts as it is written. One setting may list several, with commas."""
    entries: list[str] = []
    for setting in cluster.common.mounts:
        entries += setting.split(",")
    return entries


def _parse_mount(entry: str, cluster: Cluster, root: Path) -> Mount | None:
    """Read one mount as the cluster would, or return None if that cannot be done on this machine."""
    cluster_with_one_mount = replace(cluster, settings={"mounts": [entry]})
    try:
        return next(configured_mounts(cluster_with_one_mount, str(root), os.environ))
    except InputError:
        return None


def _can_point_to_copy(mount: Mount, entry: str, cluster: Cluster, is_isolated: bool) -> bool:
    """Return whether a mount of the code can show the copy instead. Raise if it must, and cannot."""
    is_file = os.path.isfile(mount.source)
    if is_isolated:
        if is_file:
            message = f"the mount '{entry}' is one file of the code, which cannot follow a commit"
            raise bad_input(message, "Mount its folder.", position_of(cluster.common.mounts[0]))
        return True
    # Mounted over the checkout's own path, a plain copy would hide the files that it links to.
    return not is_file and mount.target != mount.source


def _escape_dollars(mount: Mount | str) -> str:
    """Return the mount as a setting in which no variable is expanded."""
    return str(mount).replace("$", "$$")


def _with_parents(paths: Iterable[str]) -> set[str]:
    """Return the paths, and every folder above them."""
    all_paths = set()
    for path in map(PurePosixPath, paths):
        all_paths.add(str(path))
        all_paths.update(map(str, path.parents))
    return all_paths
