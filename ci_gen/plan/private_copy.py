"""Plans how a job runs from a copy of the code, with every path to the working tree leading to the copy."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE, Mount, configured_mounts
from ci_gen.clusters.settings import Cluster

PARKING = ".ci-gen-sides"  # holds both sides, where they take turns in one folder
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
        from_project = (*(snapshot.files_at(commit) or ()), *snapshot.stamps)
        files = {os.path.normpath(f"{project}/{name}") for name in from_project}
        folders = with_parents({os.path.dirname(name) for name in files})
        return cls(top, project, frozenset(files | folders))

    @functools.cached_property
    def variables_above(self) -> tuple[tuple[str, str], ...]:
        """Each variable that names a folder above the working tree, with the path from there to its top."""
        found = []
        for name, value in os.environ.items():
            if name == "PWD" or not value.startswith("/"):
                continue
            folder = Path(os.path.realpath(value))
            if folder in self.top.parents:
                found.append((name, os.path.relpath(self.top, folder)))
        return tuple(found)

    def written_paths(self) -> list[str]:
        """Return the ways in which a command may write the top of the working tree."""
        paths = [str(self.top)]
        for variable, rest in self.variables_above:
            paths += [f"${variable}/{rest}", f"${{{variable}}}/{rest}"]
            if variable == "HOME":
                paths.append(f"~/{rest}")
        return paths

    def aliases_in(self, commands: Iterable[str]) -> tuple[str, ...]:
        """Return the commands' other paths to the working tree, which a link or a mount gives it."""
        named = _ABSOLUTE_PATH.findall(" ".join(commands))
        folders = with_parents(named) - {str(self.top)}
        return tuple(sorted(path for path in folders if os.path.isdir(path) and self.top.samefile(path)))


@dataclass(frozen=True)
class PrivateCopy:
    """How one job runs from a copy of the code. Paths are from the top of the code."""

    code: CodePaths
    # An isolated copy stands for one version, and must take no code from the working tree or another copy.
    # Any other only keeps a script's edits out of the checkout, and links to all that git ignores.
    is_isolated: bool
    aliases: tuple[str, ...] = ()  # other absolute paths by which the job's commands name the working tree
    linked: tuple[str, ...] = ()  # what git ignores, and an isolated copy links to all the same
    import_roots: tuple[str, ...] = ()  # the folders from which installing the project would take packages
    mounts: tuple[str, ...] = ()  # the cluster's setting, changed to follow the copy
    followed_mounts: tuple[Mount, ...] = ()  # those that show a folder of the code

    @property
    def mounted_folders(self) -> list[str]:
        """The folders that must stay in place, because a mount shows them or one below them."""
        return sorted(with_parents(mount.source for mount in self.followed_mounts) - {"."})

    def side_folder(self, side: str, sides: int) -> str:
        """Return where a side's files are put, from the folder that the job is given."""
        if sides == 1:
            return "."
        return f"{PARKING}/{side}" if self.takes_turns(sides) else side

    def takes_turns(self, sides: int) -> bool:
        """Say whether the sides are moved into one folder in turn, which is how a mount shows each."""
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
    """Plan a job's copy. `commands` are its shell texts. Raises for a mount that cannot follow."""
    copy = PrivateCopy(code, is_isolated, linked=linked, mounts=cluster.common.mounts)
    if not in_container:
        return copy if cluster.common.host else replace(copy, aliases=code.aliases_in(commands))

    settings = []
    followed = []
    targets = set()
    for entry, mount in _mounts_of(cluster, code.top / code.project):
        if mount is None or not os.path.isabs(mount.source):
            settings.append(entry)  # the back end reads it, or says what is wrong with it
            continue
        targets.add(mount.target)
        name = os.path.relpath(os.path.realpath(mount.source), code.top)
        if name in code.names and _can_follow(mount, entry, cluster, is_isolated):
            followed.append(replace(mount, source=name))
            settings.append(f"${CODE_VARIABLE}/{_escaped(followed[-1])}")
        elif name.startswith(".."):
            settings.append(entry)
        else:
            settings.append(_escaped(mount))  # its source may be relative to the project, not to the copy

    # The container must see what the copy's links lead to.
    link_targets = [str(code.top / name) for name in linked] if is_isolated else [str(code.top)]
    if not cluster.common.workdir:
        settings = [*(_escaped(path) for path in link_targets if path not in targets), *settings]
    return replace(copy, mounts=tuple(settings), followed_mounts=tuple(followed))


def _mounts_of(cluster: Cluster, root: Path) -> Iterator[tuple[str, Mount | None]]:
    """Yield each of the cluster's mounts as it is written, and as it is read if that can be done here."""
    for setting in cluster.common.mounts:
        for entry in setting.split(","):
            alone = replace(cluster, settings={"mounts": [entry]})
            try:
                yield entry, next(configured_mounts(alone, str(root), os.environ))
            except InputError:
                yield entry, None


def _can_follow(mount: Mount, entry: str, cluster: Cluster, is_isolated: bool) -> bool:
    is_file = os.path.isfile(mount.source)
    if is_file and is_isolated:
        message = f"the mount '{entry}' is one file of the code, which cannot follow a commit"
        raise bad_input(message, "Mount its folder.", position_of(cluster.common.mounts[0]))
    # Mounted over the checkout's own path, a plain copy would hide the files that it links to.
    return is_isolated or not (is_file or mount.target == mount.source)


def _escaped(mount: Mount | str) -> str:
    return str(mount).replace("$", "$$")


def with_parents(paths: Iterable[str]) -> set[str]:
    """Return the paths, and every folder above them."""
    found = set()
    for path in map(PurePosixPath, paths):
        found.add(str(path))
        found.update(map(str, path.parents))
    return found
