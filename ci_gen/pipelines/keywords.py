"""GitLab keywords as data: the user's laid over ours, and what jobs share moved to a hidden job."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ci_gen.base.scalars import as_list

Keywords = dict[str, Any]

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SWITCHES = {"true": True, "false": False}
# Replacing these would lose the clean-up, the results, the warm-up or reuse, so the user's entries are added.
_ADDED = frozenset({"after_script", "needs", "paths", "junit"})


def typed(value: Any, *, keep_text: bool = False) -> Any:
    """Loaded YAML with the types that GitLab's keywords have. `3.10` and `no` stay text."""
    if isinstance(value, dict):
        # A variable's value is text even if it is `true`; only its `expand` is a switch.
        return {
            str(key): typed(item, keep_text=key == "variables" or (keep_text and key != "expand"))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [typed(item, keep_text=keep_text) for item in value]
    if value is None:
        return None
    if keep_text or not value.plain:
        return str(value)
    return int(value) if _WHOLE_NUMBER.fullmatch(value) else _SWITCHES.get(value.lower(), str(value))


def merged(ours: Keywords, *layers: Keywords) -> Keywords:
    """Maps merge and other values replace, as under GitLab's `extends`, but for the lists that we rely on."""
    result = dict(ours)
    for layer in layers:
        for key, value in layer.items():
            before = result.get(key)
            if isinstance(before, dict) and isinstance(value, dict):
                result[key] = merged(before, value)
            elif key == "before_script":
                result[key] = [*as_list(value), *as_list(before)]  # it may prepare the installation
            elif key in _ADDED or (key == "cache" and isinstance(before, list)):
                result[key] = [*as_list(before), *as_list(value)]
            else:
                result[key] = value
    return result


def share(name: str, jobs: Sequence[Keywords]) -> Keywords:
    """Takes the keywords on which all the jobs agree out of them, for a hidden job that they then extend."""
    first, *others = jobs
    shared = {key: value for key, value in first.items() if all(job.get(key, ()) == value for job in others)}
    for job in jobs:
        own = {key: value for key, value in job.items() if key not in shared}
        parents = as_list(own.pop("extends", None))
        job.clear()
        job.update({"extends": [*parents, name] if parents else name, **own})
    return shared
