"""Refuses a job whose commands would run the same code at every commit, and so pass any change."""

from __future__ import annotations

import os
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from ci_gen.base.errors import bad_input
from ci_gen.base.yamlfile import position_of
from ci_gen.clusters.containers import CODE_VARIABLE
from ci_gen.plan.private_copy import CodePaths
from ci_gen.plan.spec import JobSpec

_ABSOLUTE_PATH = re.compile(r"""(?:(\bcd )|^|[\s=(]) *["']?(/[\w./-]+)""")


def check_code_can_follow(side: JobSpec, today: JobSpec) -> None:
    """Raise if one of the side's commands names code that lies outside its copy."""
    job, copy = side.job, side.copy
    assert copy is not None
    if today.runs_script_setup:
        message = f"{job.id} runs its script_setup, which puts code of its own choice in place"
        raise bad_input(message, f"Mount ${CODE_VARIABLE} there, and remove 'run_script_setup'.", job.source)

    followed = [*copy.aliases, *(mount.target for mount in copy.followed_mounts)]
    entries = (entry for setting in today.cluster.common.mounts for entry in setting.split(","))
    outside_image = ["/tmp", *(entry.split(":")[:2][-1] for entry in entries)]
    is_in_image = job.recipe.is_for_container or today.image
    commands = (job.recipe.command, job.recipe.script, *(step.command for step in side.case.steps))
    for command in filter(None, commands):
        position = position_of(command) or job.source
        for link in _links_to_code(command, copy.code):
            if not _is_below(link, followed):
                message = f"{job.id} runs {link}, which is a link to the working tree's code at every commit"
                raise bad_input(message, "Give a path from the project's root.", position)
        for cd, path in _ABSOLUTE_PATH.findall(command.replace(str(copy.code.top), ".")):
            enters_image = cd and is_in_image and not _is_below(path, outside_image)
            if (enters_image or _is_script_of(path, copy.code)) and not _is_below(path, followed):
                message = f"{job.id} takes its code from {path}, which is the same at every commit"
                hint = f"Give a path from the project's root, or mount ${CODE_VARIABLE} there."
                raise bad_input(message, hint, position)


def _is_script_of(path: str, code: CodePaths) -> bool:
    """Say whether an absolute path ends like the path of one of the code's scripts."""
    parts = path.split("/")
    endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return path.endswith((".py", ".sh")) and any(name in code.names for name in endings)


def _links_to_code(command: str, code: CodePaths) -> Iterator[str]:
    """Yield the command's programs and paths that lie outside the working tree and lead to its code."""
    for word in re.findall(r"[\w~$./{}-]+", command):
        path = os.path.expanduser(os.path.expandvars(word))
        if "/" not in path:
            path = shutil.which(path) or ""
        if not (os.path.isabs(path) and os.path.isfile(path)) or _is_below(path, [str(code.top)]):
            continue
        # The run script redirects the command's own text, its variables and PATH.
        is_redirected = word.startswith(tuple(code.written_paths())) or "$" in word or "/" not in word
        if is_redirected and not os.path.islink(path):
            continue
        if os.path.relpath(os.path.realpath(path), code.top) in code.names:
            yield path


def _is_below(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(posixpath.normpath(path)).is_relative_to(folder) for folder in folders)
