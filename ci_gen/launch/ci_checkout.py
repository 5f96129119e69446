"""Completes a CI job's checkout, which by default lacks the submodules."""

from __future__ import annotations

import os
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import bad_input
from ci_gen.base.text import some
from ci_gen.plan.change_impact import untested_filter
from ci_gen.plan.config import Config


def fetch_submodules(config: Config) -> None:
    """Fetch the submodules that are missing, or raise. Without them a job may pass on an installed copy."""
    top = git.find_repository(config.root)
    missing = _missing_submodules(config, top) if top else []
    if not (top and missing):
        return
    update = ("submodule", "update", "--init", "--recursive", "--", *missing)
    git.output(top, *update, env={"GIT_TERMINAL_PROMPT": "0"}, check=False)
    missing = _missing_submodules(config, top)
    if missing:
        raise bad_input(
            f"the checkout lacks the submodule {some(missing, 3)}, and this job cannot fetch it",
            "Have the CI job fetch it: 'submodules: recursive' for GitHub's checkout, or "
            "GIT_SUBMODULE_STRATEGY on GitLab. If no test uses it, list it in 'untested_paths'.",
        )


def _missing_submodules(config: Config, top: Path) -> list[str]:
    if not (top / ".gitmodules").exists():
        return []
    is_untested = untested_filter(config)
    submodules = [name for name, entry in git.index(top).items() if entry.startswith(git.SUBMODULE)]
    missing = [name for name in submodules if not (top / name / ".git").exists()]
    return [name for name in missing if not is_untested(os.path.relpath(top / name, config.root.resolve()))]
