"""The run script of a job whose code is a private copy: of one commit, or of two sides that take turns.

Both sides run from one folder, whose content is exchanged between turns. So every mount follows.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.clusters.settings import Site
from ci_gen.runscript.bodies import Work
from ci_gen.runscript.render import render

BASE, HEAD = "base", "head"
PARKING = ".ci-gen-sides"  # in the copy; it holds the sides whose turn it is not
_IN_PATH = r"""[^\s'":;|&()<>]"""
_SETS_PYTHONPATH = re.compile(r"((?:(?<![^\s;&|(])|(?<=-c ['\"]))PYTHONPATH=)(~(?=/))?")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Side:
    name: str
    work: Work
    commit: str | None  # None: the working tree

    @property
    def folder(self) -> str:
        """Below an attempt's output folder."""
        return BASE if self.name == BASE else "."

    @property
    def words(self) -> str:
        if self.commit is None:
            return "the working tree"
        return f"the base ({self.commit[:10]})" if self.name == BASE else self.commit[:10]


@dataclass(frozen=True)
class Sides:
    """Paths are from the top of the repository."""

    all: tuple[Side, ...]  # in the order of their turns; the last is the one that is judged
    tree: Path  # the top of the user's working tree
    own_folders: tuple[Path, ...]  # where ci-gen writes in it
    spellings: tuple[str, ...]  # of that folder in a script: as it is, and from a variable or ~
    project: str
    paths: frozenset[str]  # the files and folders of the code
    linked: tuple[str, ...]  # what git ignores, and each side gets as a link
    mounted: tuple[str, ...]  # folders that must stay in place

    @property
    def base(self) -> Side | None:
        return self.all[0] if len(self.all) > 1 else None


def render_sides(sides: Sides, site: Site) -> str:
    here, work = Path(__file__).parent, sides.all[-1].work
    names = " and ".join(side.words for side in sides.all)
    parts = [
        f"#!/usr/bin/env bash\n# {work.job.id}, with the code of {names}.\n# Written by ci-gen.",
        "\n".join(_header(sides, site)),
        f"ci_gen_own_imports={shlex.quote((here / 'own_imports.py.txt').read_text(encoding='utf-8'))}",
        (here / "sides.sh").read_text(encoding="utf-8").rstrip(),
        *(f"ci_gen_{side.name}() (\n{_script(side, sides, site)})" for side in sides.all),
        "\n".join(
            [
                f"for ((ci_gen_round = 1; ci_gen_round <= {work.schedule.loops}; ci_gen_round++)); do",
                *(
                    f'  ci_gen_turn {side.name} "$ci_gen_round" {shlex.quote(side.words)} || exit'
                    for side in sides.all
                ),
                "done\n",
            ]
        ),
    ]
    return "\n\n".join(parts)


def _header(sides: Sides, site: Site) -> Iterator[str]:
    mounted = "".join(f"{folder}:" for folder in (":.", *(f"./{name}" for name in sides.mounted)))
    yield f"export ci_gen_copy={shlex.quote(site.root)}"
    yield f"ci_gen_project={shlex.quote(sides.project)}"
    yield f"ci_gen_turns={shlex.quote(posixpath.join(site.output, '.turns'))}"
    yield f"ci_gen_tree={shlex.quote(str(sides.tree))}"
    yield f"ci_gen_mounted={shlex.quote(mounted)}"
    yield f"ci_gen_sources=({shlex.join(_python_sources(sides))})"


def _python_sources(sides: Sides) -> Iterator[str]:
    """What installing the project would put on Python's path."""
    for folder in dict.fromkeys((sides.project, ".")):
        if any(_joined(folder, name) in sides.paths for name in _PROJECT_FILES):
            source = _joined(folder, "src")
            is_layout = source in sides.paths and f"{source}/__init__.py" not in sides.paths
            yield source if is_layout else folder


def _script(side: Side, sides: Sides, site: Site) -> str:
    def followed(match: re.Match[str]) -> str:
        root, rest = site.root if match[1].startswith("/") else "${ci_gen_copy}", match[2] or ""
        return root + rest if _joined(".", rest.lstrip("/")) in sides.paths else match[0]

    own = replace(
        site,
        root=_joined(site.root, sides.project),
        output=_joined(site.output, side.folder),
        scratch=_joined(site.scratch, side.folder),
    )
    text = render(side.work, own, one_repeat=True)
    # A command may name the working tree, or set Python's path anew. Only its text can be made to follow.
    tree = "|".join(map(re.escape, sides.spellings))
    return with_own_imports(re.sub(rf"({tree})(/{_IN_PATH}*)?(?!{_IN_PATH})", followed, text))


def with_own_imports(script: str) -> str:
    """Wherever a shell script sets Python's path, the side's own packages stay at its front."""
    return _SETS_PYTHONPATH.sub(
        lambda match: f'{match[1]}"${{ci_gen_imports-}}"' + "$HOME" * bool(match[2]), script
    )


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
