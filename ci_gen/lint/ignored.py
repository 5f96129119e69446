"""Finds the files that ci-gen needs and git ignores. A CI job's checkout would not have them."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import Position, Problem, shown


def ignored_file_problems(root: Path, needed: Iterable[Path]) -> Iterator[Problem]:
    for path, rule in git.ignoring_rules(root, sorted(set(needed))).items():
        message = f"git ignores this file ({rule}), so a CI job will not have it"
        hint = f"Add it all the same: git add -f {shlex.quote(shown(path))}"
        yield Problem(message, hint, Position.of(Path(os.path.normpath(path))))
