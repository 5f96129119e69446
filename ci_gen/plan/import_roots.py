"""Finds the folders from which installing a repository's Python projects would take their packages."""

from __future__ import annotations

import contextlib
import posixpath
import re
from collections.abc import Collection, Iterator

from ci_gen.plan.private_copy import CodePaths

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# How setuptools, Poetry, Hatch, uv and maturin name such a folder.
_NAMED_FOLDER = re.compile(
    r"""(?:\b(?:where|from|python-source|module-root)\s*=|find_\w*packages\(|package[_-]dir\s*=[^\w]*[=:])"""
    r"""[\s\["']*([\w-]+)|packages\s*=\s*\[\s*["']([\w-]+)/"""
)


def import_roots(code: CodePaths, changed_files: Collection[str]) -> tuple[str, ...]:
    """Return them as paths from the top of the code.

    A project in a subfolder counts only if it holds one of the changed files. Otherwise its installed
    version, which may have compiled parts, serves every commit.
    """
    with_project_file = {
        posixpath.dirname(name) or "." for name in code.names if posixpath.basename(name) in _PROJECT_FILES
    }
    projects = [folder for folder in (code.project, ".") if folder in with_project_file]
    for folder in sorted(with_project_file):
        if any(name.startswith(f"{folder}/") for name in changed_files):
            projects.append(folder)
    return tuple(dict.fromkeys(root for project in projects for root in _roots_of(code, project)))


def _roots_of(code: CodePaths, project: str) -> list[str]:
    candidates = [posixpath.normpath(f"{project}/{name}") for name in ("src", *_named_folders(code, project))]
    roots = [path for path in candidates if path in code.names and f"{path}/__init__.py" not in code.names]
    holds_python = [
        root
        for root in roots
        if any(name.startswith(f"{root}/") and name.endswith(".py") for name in code.names)
    ]
    return holds_python or [project]


def _named_folders(code: CodePaths, project: str) -> Iterator[str]:
    for name in _PROJECT_FILES:
        with contextlib.suppress(OSError):
            text = (code.top / project / name).read_text(errors="replace")
            yield from (first or second for first, second in _NAMED_FOLDER.findall(text))
