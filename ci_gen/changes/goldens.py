"""The goldens that changed since a revision."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, Position
from ci_gen.base.files import decode, read_text
from ci_gen.compare.checks import Checks
from ci_gen.golden.diff import Change, GoldenChange, metric_changes
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.json_forms import Form, form_of, parse_object
from ci_gen.plan.case_files import is_golden_name
from ci_gen.plan.config import Config
from ci_gen.plan.model_config import checks_from_file

Parts = dict[str | None, Golden]  # a baselines file has one for each platform


def changed_goldens(config: Config, revision: str) -> list[GoldenChange]:
    """Largest first. Like a merge request, it leaves out what only the revision's own branch has changed."""
    commit = git.require_commit(config.root, revision)
    commit = git.merge_base(config.root, commit) or commit
    top = git.top_level(config.root)
    folders = [folder.resolve() for folder in (config.root, *config.test_cases)]
    changes: list[GoldenChange] = []
    for path in git.changed_files(config.root, commit):
        if (
            is_golden_name(path.name)
            and any(map(path.is_relative_to, folders))
            and not path.is_relative_to(config.results.resolve())
        ):
            name = Path(os.path.relpath(path, folders[0])).as_posix()
            old = git.file_at(commit, path, top)
            if old is None and (general := _more_general(path, commit, top)):
                note = f"held against {general.name}, which its jobs read before"
                found = _file_changes(name, path, git.file_at(commit, general, top))
                held = [
                    replace(one, status=Change.ADDED, note=note)
                    for one in found
                    if one.status is Change.CHANGED
                ]
                changes += held or _file_changes(name, path, None)
            else:
                changes += _file_changes(name, path, old)
    return sorted(changes, key=lambda change: -change.size)


def _more_general(path: Path, commit: str, top: Path) -> Path | None:
    """The golden beside it, at the commit, whose name is the nearest to its own with parts left out."""

    def is_part(other: Path) -> bool:
        words = iter(path.stem.split("_"))
        return other != path and all(word in words for word in other.stem.split("_"))

    candidates = sorted(
        filter(is_part, path.parent.glob("golden_values_*.json")), key=lambda one: -len(one.name)
    )
    return next((other for other in candidates if git.file_at(commit, other, top) is not None), None)


def _file_changes(name: str, path: Path, old_content: bytes | None) -> Iterator[GoldenChange]:
    old: Parts = {}
    note = ""
    try:
        old = {} if old_content is None else _parts(decode(old_content, path), name)
    except InputError:
        note = "the old version was unusable"
    try:
        new = _parts(read_text(path), name) if path.exists() else {}
        checks = _checks_beside(path)
        for platform in {**old, **new} or [None]:
            status = (
                Change.REMOVED if platform not in new else Change.CHANGED if platform in old else Change.ADDED
            )
            metrics = metric_changes(old.get(platform), new.get(platform), checks)
            if metrics or status is not Change.CHANGED:
                yield GoldenChange(name, status, platform, metrics, note)
            elif any(
                old[platform].series(m).values != new[platform].series(m).values
                for m in new[platform].metric_names
            ):
                yield GoldenChange(name, status, platform, note="only in values that are not judged")
    except InputError as error:
        yield GoldenChange(name, Change.UNREADABLE, note=error.problems[0].message)


def _parts(text: str, name: str) -> Parts:
    position = Position(name)
    data = parse_object(text, position, unique_keys=False)
    platforms: list[str | None] = [*data] if form_of(data) is Form.BASELINES else [None]
    parts = {platform: parse_golden(text, position, platform) for platform in platforms}
    for golden in parts.values():
        golden.reference(golden.metric_names)  # so that a fault is blamed on the version that has it
    return parts


def _checks_beside(path: Path) -> Checks:
    """The test's rules say which way is better. Without them, a metric's name does."""
    try:
        return checks_from_file(path.with_name("model_config.yaml"))
    except InputError:
        return Checks()
