"""Handles GitLab's job keywords as data: converts the user's, merges them with ours, and shares them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ci_gen.base.scalars import as_list

Keywords = dict[str, Any]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_BOOLEANS = {"true": True, "false": False}
# Replacing these lists would lose the clean-up, the warm-up or the results, so the user's items are appended.
_APPENDED_KEYWORDS = frozenset({"after_script", "needs", "paths", "junit"})


def with_gitlab_types(value: Any, *, keep_text: bool = False) -> Any:
    """Convert a value of ci-gen.yaml, where every scalar is text, to the types that GitLab expects.

    Unquoted integers, `true` and `false` are converted, unless `keep_text` is set.
    Other scalars, such as `3.10` and `no`, stay text.
    """
    if value is None:
        return None
    if isinstance(value, list):
        return [with_gitlab_types(item, keep_text=keep_text) for item in value]
    if isinstance(value, dict):
        converted = {}
        for key, item in value.items():
            # A variable's value is text even if it reads `true`. Only its `expand` is a boolean.
            is_text = key == "variables" or (keep_text and key != "expand")
            converted[str(key)] = with_gitlab_types(item, keep_text=is_text)
        return converted

    if keep_text or not value.plain:  # `plain` means that it was written without quotes.
        return str(value)
    if _INTEGER.fullmatch(value):
        return int(value)
    return _BOOLEANS.get(value.lower(), str(value))


def merge_keywords(base: Keywords, *layers: Keywords) -> Keywords:
    """Return `base` with each of the layers laid over it in turn.

    As under GitLab's `extends`, maps are merged and other values are replaced.
    The exceptions are the lists that ci-gen relies on, to which a layer can only add.
    """
    merged = dict(base)
    for layer in layers:
        for key, value in layer.items():
            merged[key] = _merge_value(key, merged.get(key), value)
    return merged


def _merge_value(key: str, old: Any, new: Any) -> Any:
    """Return a keyword's value after a layer has set it to `new`. `old` is None if it was not set."""
    if isinstance(old, dict) and isinstance(new, dict):
        return merge_keywords(old, new)
    if key == "before_script":
        # The layer's lines come first, since they may prepare the installation of ci-gen.
        return [*as_list(new), *as_list(old)]
    has_reuse_cache = key == "cache" and isinstance(old, list)
    if key in _APPENDED_KEYWORDS or has_reuse_cache:
        return [*as_list(old), *as_list(new)]
    return new


def extract_template(template_name: str, jobs: Sequence[Keywords]) -> Keywords:
    """Move the keywords that are equal in all the jobs to a new template, and return the template.

    The jobs are changed in place: they lose those keywords, and extend `template_name` instead.
    """
    first_job, *other_jobs = jobs
    template = {}
    for key, value in first_job.items():
        if all(key in job and job[key] == value for job in other_jobs):
            template[key] = value

    for job in jobs:
        own_keywords = {key: value for key, value in job.items() if key not in template}
        earlier_templates = as_list(own_keywords.pop("extends", None))
        job.clear()  # so that `extends` becomes its first key
        if earlier_templates:
            job["extends"] = [*earlier_templates, template_name]
        else:
            job["extends"] = template_name
        job.update(own_keywords)
    return template
