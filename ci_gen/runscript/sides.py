"""The run script of a job whose code is a private copy: of one commit, or of two sides that take turns.

Both sides run from one folder, whose content is exchanged between turns. So every mount follows.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from ci_gen.base.errors import bad_input
from ci_gen.clusters.settings import Site
from ci_gen.plan.case import TestType
from ci_gen.plan.spec import JobSpec, PrivateCopy
from ci_gen.runscript.render import render, shipped_text
from ci_gen.runscript.shell import word

PARKING = ".ci-gen-sides"  # in the copy; it holds the sides whose turn it is not
_IN_PATH = r"""[^\s'":;|&()<>]"""
_SETS_PYTHONPATH = re.compile(r"((?:(?<![^\s;&|(])|(?<=-c ['\"]))PYTHONPATH=)(~(?=/))?")
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def run_script(spec: JobSpec, site: Site) -> str:
    """Return the bash that each of the job's tasks runs. Raises if the site cannot run such a job."""
    job, kind, cluster = spec.job, spec.case.kind, spec.cluster.name
    hint = "Give the cluster a shared volume and a workdir."
    needs_checkpoints = kind is TestType.RELEASE or (kind.resumes and job.nodes > 1)
    if needs_checkpoints and not site.shared:
        raise bad_input(
            f"{job.id} needs its checkpoints, which cluster '{cluster}' cannot keep", hint, job.source
        )
    if spec.copy and not site.shared:
        message = f"cluster '{cluster}' runs the code in the image, so it cannot run another commit"
        raise bad_input(message, hint, job.source)
    return _render_sides(spec, spec.copy, site) if spec.copy else render(spec, site)


def _render_sides(spec: JobSpec, copy: PrivateCopy, site: Site) -> str:
    names = " and ".join(side.code_name for side in spec.sides)
    turns = [
        f'  ci_gen_turn {side.side} "$ci_gen_round" {shlex.quote(side.code_name)} || exit'
        for side in spec.sides
    ]
    loop = f"for ((ci_gen_round = 1; ci_gen_round <= {spec.schedule.loops}; ci_gen_round++)); do"
    parts = [
        f"#!/usr/bin/env bash\n# {spec.job.id}, with the code of {names}.\n# Written by ci-gen.",
        "\n".join(_header(copy, site)),
        f"ci_gen_own_imports={shlex.quote(shipped_text('own_imports.py.txt'))}",
        shipped_text("sides.sh"),
        *(f"ci_gen_{side.side}() (\n{_script(side, copy, site)})" for side in spec.sides),
        "\n".join([loop, *turns, "done\n"]),
    ]
    return "\n\n".join(parts)


def _header(copy: PrivateCopy, site: Site) -> Iterator[str]:
    mounted = "".join(f"{folder}:" for folder in (":.", *(f"./{name}" for name in copy.mounted)))
    yield f"export ci_gen_copy={shlex.quote(site.root)}"
    yield f"ci_gen_project={shlex.quote(copy.project)}"
    yield f"ci_gen_turns={shlex.quote(posixpath.join(site.output, '.turns'))}"
    yield f"ci_gen_tree={shlex.quote(str(copy.tree))}"
    yield f"ci_gen_mounted={shlex.quote(mounted)}"
    yield f"ci_gen_sources=({shlex.join(_python_sources(copy))})"


def _python_sources(copy: PrivateCopy) -> Iterator[str]:
    """What installing the project would put on Python's path."""
    for folder in dict.fromkeys((copy.project, ".")):
        if any(_joined(folder, name) in copy.paths for name in _PROJECT_FILES):
            source = _joined(folder, "src")
            is_layout = source in copy.paths and f"{source}/__init__.py" not in copy.paths
            yield source if is_layout else folder


def _script(side: JobSpec, copy: PrivateCopy, site: Site) -> str:
    def followed(match: re.Match[str]) -> str:
        root, rest = site.root if match[1].startswith("/") else "${ci_gen_copy}", match[2] or ""
        return root + rest if _joined(".", rest.lstrip("/")) in copy.paths else match[0]

    own = replace(
        site,
        root=_joined(site.root, copy.project),
        output=_joined(site.output, side.output_folder),
        scratch=_joined(site.scratch, side.output_folder),
    )
    text = render(side, own, one_repeat=True)
    # A command may name the working tree, or set Python's path anew. Only its text can be made to follow.
    tree = "|".join(map(re.escape, _spellings(copy)))
    return with_own_imports(re.sub(rf"({tree})(/{_IN_PATH}*)?(?!{_IN_PATH})", followed, text))


def _spellings(copy: PrivateCopy) -> Iterator[str]:
    """Yield the ways in which a run script may write the top of the working tree."""
    yield from copy.written_paths()
    for variable, rest in copy.spellings:
        yield f"{word(f'${variable}')}/{rest}"


def with_own_imports(script: str) -> str:
    """Wherever a shell script sets Python's path, the side's own packages stay at its front."""
    return _SETS_PYTHONPATH.sub(
        lambda match: f'{match[1]}"${{ci_gen_imports-}}"' + "$HOME" * bool(match[2]), script
    )


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
