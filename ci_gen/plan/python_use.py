"""How a job's shell commands start Python, which decides how its packages can be observed.

Normally Python reports itself, through a module that the run script puts on PYTHONPATH.
Where a command may get around that, the run script also asks the interpreters that it can find.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base import git

_SCRIPT_NAME = re.compile(r"[\w.+-]+\.(?:sh|bash|mk)\b")
_COMMENT = re.compile(r"^\s*#(?!!).*", re.MULTILINE)
_STARTS_PYTHON = re.compile(r"(?<![\w.-])(python[\d.]*|torchrun)(?![\w./-])")
_RUNS_PYTHON_PROGRAM = re.compile(r"\.py\b|(?<![\w.-])(accelerate launch|deepspeed|pytest)\s")
_IGNORES_PATH = re.compile(r"(python[\d.]*|\$\{?PYTHON\}?\"?)\s+(-[a-zA-Z]+\s+)*?-[bBdiOPqRsuvx]*[IE]")
_READS_PATH = re.compile(r"\$[{(]?PYTHONPATH\b")
_AVOIDS_OBSERVER = re.compile(r"\bPYTHONPATH\b|\bpython[\d.]*\s+(-\w+\s+)*-\w*[IES]|\benv\s+-i\b")
_NAMED_ENVIRONMENT = re.compile(r"(?<![^\s'\"=(])([\w./+-]*/bin/)(python[\d.]*|activate)\b")
_CHOSEN_AT_RUN_TIME = re.compile(
    r"\b(conda|mamba|micromamba) (activate|run)\b|\b(uv|poetry|pipenv|pixi|hatch) run\b|\bmodule load\b"
    r"|(?<!\w)PATH=|[$~][^\s:]*/(python[\d.]*|activate)\b|\$\{?PYTHON\b"
)
_SCRIPT_BYTES = 1 << 20


@dataclass(frozen=True)
class PythonUse:
    is_expected: bool = False  # the commands name Python
    reads_path: bool = False  # so PYTHONPATH must not be set for them, unless it is already
    interpreters: tuple[str, ...] = ()  # to ask before the command starts, the likeliest first
    may_go_unseen: bool = False  # it may start a Python that neither reports itself nor can be asked
    runs_python: bool = False  # the commands name Python, or a program that is written in it
    ignores_path: bool = False  # they start Python with -I or -E


class ShellScripts:
    """The project's shell scripts, which are read only where a command leads to them."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def python_use(self, commands: Iterable[str]) -> PythonUse:
        text = self._with_called_scripts("\n".join(commands))
        is_expected = bool(_STARTS_PYTHON.search(text))
        runs_python = is_expected or bool(_RUNS_PYTHON_PROGRAM.search(text))
        ignores_path = bool(_IGNORES_PATH.search(text))
        if not _AVOIDS_OBSERVER.search(text):
            return PythonUse(is_expected, runs_python=runs_python, ignores_path=ignores_path)
        named = [
            folder + name.replace("activate", "python") for folder, name in _NAMED_ENVIRONMENT.findall(text)
        ]
        return PythonUse(
            is_expected,
            reads_path=bool(_READS_PATH.search(text)),
            interpreters=(*dict.fromkeys(named), "python"),
            may_go_unseen=bool(_CHOSEN_AT_RUN_TIME.search(text)),
            runs_python=runs_python,
            ignores_path=ignores_path,
        )

    def _with_called_scripts(self, commands: str) -> str:
        """Return the commands, and every script whose file name they mention, directly or through others."""
        texts = [commands]
        seen: set[str] = set()
        for text in texts:  # the list grows meanwhile
            names = set(_SCRIPT_NAME.findall(text))
            if re.search(r"(?m)(^|[;&|(])\s*make\b", text):
                names.add("Makefile")
            for name in sorted(names - seen):
                texts += map(_read_script, self._by_file_name.get(name, ()))
            seen |= names
        return "\n".join(texts)

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[Path]]:
        repository = git.find_repository(self._root)
        paths = git.unignored_files(repository, "*.sh", "*.bash", "*.mk", "*Makefile") if repository else []
        if not paths:
            paths = [path for pattern in ("*", "*/*", "*/*/*") for path in self._root.glob(f"{pattern}.sh")]
        found: dict[str, list[Path]] = {}
        for path in sorted(paths):
            found.setdefault(os.path.basename(path), []).append(path)
        return found


def _read_script(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return _COMMENT.sub("", file.read(_SCRIPT_BYTES))
    except OSError:
        return ""
