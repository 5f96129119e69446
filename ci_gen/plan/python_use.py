"""Finds out how a job's shell commands start Python, which decides how its packages can be observed.

Normally Python reports itself, through a module that the run script puts on PYTHONPATH.
Where a command may get around that, the run script also asks the interpreters that it can find.
"""

from __future__ import annotations

import functools
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git

_SCRIPT_NAME = re.compile(r"[\w.+-]+\.(?:sh|bash|mk)\b")
_RUNS_MAKE = re.compile(r"(^|[;&|(])\s*make\b", re.MULTILINE)
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_STARTS_PYTHON = re.compile(r"(?<![\w.-])(python[\d.]*|torchrun)(?![\w./-])")
_RUNS_PYTHON_PROGRAM = re.compile(r"\.py\b|(?<![\w.-])(accelerate launch|deepspeed|pytest)\s")
_IGNORES_PYTHONPATH = re.compile(r"(python[\d.]*|\$\{?PYTHON\}?\"?)\s+(-[a-zA-Z]+\s+)*?-[bBdiOPqRsuvx]*[IE]")
_READS_PYTHONPATH = re.compile(r"\$[{(]?PYTHONPATH\b")
_MAY_BYPASS_OBSERVER = re.compile(r"\bPYTHONPATH\b|\bpython[\d.]*\s+(-\w+\s+)*-\w*[IES]|\benv\s+-i\b")
# A literal path into a Python environment. The groups are its bin/ folder, and the file in it.
_ENVIRONMENT_PATH = re.compile(r"(?<![^\s'\"=(])([\w./+-]*/bin/)(python[\d.]*|activate)\b")
_CHOOSES_PYTHON_AT_RUN_TIME = re.compile(
    r"\b(conda|mamba|micromamba) (activate|run)\b|\b(uv|poetry|pipenv|pixi|hatch) run\b|\bmodule load\b"
    r"|(?<!\w)PATH=|[$~][^\s:]*/(python[\d.]*|activate)\b|\$\{?PYTHON\b"
)
_MAX_SCRIPT_LENGTH = 1 << 20


@dataclass(frozen=True)
class PythonUse:
    """What a job's commands, and the scripts that they call, show about their use of Python."""

    is_expected: bool = False  # they start `python` or `torchrun`
    reads_path: bool = False  # they read PYTHONPATH, so it must not be set for them unless it is already
    interpreters: tuple[str, ...] = ()  # to ask before the command starts, the likeliest first
    may_go_unseen: bool = False  # they may start a Python that neither reports itself nor can be asked
    runs_python: bool = False  # they start Python, or a program that is written in it
    ignores_path: bool = False  # they start Python with -I or -E


class ShellScripts:
    """The project's shell scripts and makefiles, which are read only where a command leads to them."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def python_use(self, commands: Iterable[str]) -> PythonUse:
        """Return how the commands, and the scripts that they call, use Python."""
        text = self._with_called_scripts("\n".join(commands))
        starts_python = bool(_STARTS_PYTHON.search(text))
        runs_python = starts_python or bool(_RUNS_PYTHON_PROGRAM.search(text))
        ignores_path = bool(_IGNORES_PYTHONPATH.search(text))
        if not _MAY_BYPASS_OBSERVER.search(text):
            return PythonUse(is_expected=starts_python, runs_python=runs_python, ignores_path=ignores_path)
        return PythonUse(
            is_expected=starts_python,
            reads_path=bool(_READS_PYTHONPATH.search(text)),
            interpreters=(*_named_interpreters(text), "python"),
            may_go_unseen=bool(_CHOOSES_PYTHON_AT_RUN_TIME.search(text)),
            runs_python=runs_python,
            ignores_path=ignores_path,
        )

    def _with_called_scripts(self, commands: str) -> str:
        """Return the commands, and every script whose file name they mention, directly or through others."""
        texts = []
        pending = deque([commands])
        seen_names: set[str] = set()
        while pending:
            text = pending.popleft()
            texts.append(text)
            names = set(_SCRIPT_NAME.findall(text))
            if _RUNS_MAKE.search(text):
                names.add("Makefile")
            for name in sorted(names - seen_names):
                for path in self._paths_by_file_name.get(name, ()):
                    pending.append(_read_script(path))
            seen_names |= names
        return "\n".join(texts)

    @functools.cached_property
    def _paths_by_file_name(self) -> dict[str, list[Path]]:
        """The repository's scripts. If git lists none, the .sh files in the project's top three levels."""
        paths: list[Path] = []
        repository = git.find_repository(self._root)
        if repository:
            paths += git.unignored_files(repository, "*.sh", "*.bash", "*.mk", "*Makefile")
        if not paths:
            for pattern in ("*.sh", "*/*.sh", "*/*/*.sh"):
                paths += self._root.glob(pattern)

        by_file_name: dict[str, list[Path]] = {}
        for path in sorted(paths):
            by_file_name.setdefault(path.name, []).append(path)
        return by_file_name


def _named_interpreters(text: str) -> list[str]:
    """Return the Python of each environment that the text runs or activates by a literal path."""
    interpreters = []
    for bin_folder, file_name in _ENVIRONMENT_PATH.findall(text):
        if file_name == "activate":
            file_name = "python"
        interpreters.append(bin_folder + file_name)
    return list(dict.fromkeys(interpreters))


def _read_script(path: Path) -> str:
    """Return the script without its comment lines, or nothing if it cannot be read."""
    try:
        with path.open(errors="replace") as file:
            return _COMMENT.sub("", file.read(_MAX_SCRIPT_LENGTH))
    except OSError:
        return ""
