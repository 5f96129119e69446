"""The goldens that changed since a revision."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base import git, lfs
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.files import decode, read_text
from ci_gen.compare.checks import Checks
from ci_gen.golden.diff import ChangeKind, GoldenChange, metric_changes, new_reasons
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.json_forms import Form, form_of, parse_object
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, is_golden_name
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.model_config import checks_from_file
from ci_gen.plan.project import read_project

_ALIKE = 0.6  # the share of the words of two paths that they have in common
Parts = dict[str | None, Golden]  # a baselines file has one for each platform
OldContent = bytes | Problem  # the problem says why the content cannot be had


def changed_goldens(config: Config, revision: str) -> list[GoldenChange]:
    """Largest first. Like a merge request, it leaves out what only the revision's own branch has changed."""
    commit = git.require_commit(config.root, revision)
    commit = git.merge_base(config.root, commit) or commit
    top = git.top_level(config.root)
    folders = [folder.resolve() for folder in (config.root, *config.test_cases)]
    at_base, changed = git.files_at(top, commit), set(git.changed_files(config.root, commit))

    def content_then(path: Path) -> OldContent:
        end = git.link_end(commit, path, top, at_base)
        is_stored = end.is_relative_to(top) and end.relative_to(top).as_posix() in at_base
        try:
            return git.real_file_at(commit, end if is_stored else path, top)
        except InputError as error:
            return error.problems[0]

    def leads_to_a_change(link: Path) -> bool:
        then, now = git.link_end(commit, link, top, at_base), Path(os.path.realpath(link))
        return now in changed or (then != now and then.is_relative_to(top))

    links = (path for path in git.unignored_files(top) if is_golden_name(path.name) and path.is_symlink())
    names = {
        path: Path(os.path.relpath(path, folders[0])).as_posix()
        for path in sorted({*changed, *filter(leads_to_a_change, links)})
        if is_golden_name(path.name)
        and any(map(path.is_relative_to, folders))
        # A change cannot hide its goldens by calling their folder the results.
        and (not path.is_relative_to(config.results.resolve()) or any(map(path.is_relative_to, folders[1:])))
    }
    old = {path: content_then(path) for path in names if str(path.relative_to(top)) in at_base}
    removed = {path: content for path, content in old.items() if not path.exists()}
    added = {path: _content_now(path, top) for path in names if path not in old and path.is_file()}
    unchanged = set(removed.values()).intersection(added.values())
    lost = [path for path, content in removed.items() if content not in unchanged]
    with_recipe_rules = _checks_with_recipe_rules(config) if names else {}
    checks_in = functools.cache(_checks_in)
    changes: list[GoldenChange] = []
    for path, name in names.items():
        checks, held = with_recipe_rules.get(path.parent) or checks_in(path.parent), []
        is_moved = (added.get(path) or removed.get(path)) in unchanged
        if path in added and (earlier := _more_general(path, commit, top)):
            note = f"held against {earlier.name}, which its jobs read before"
        elif path in added and not is_moved and (earlier := _most_alike(path, lost)):
            note = f"held against {names[earlier]}, which is gone"
        else:
            earlier = None
        if earlier:
            for one in _file_changes(name, path, content_then(earlier), checks, top):
                if one.status is ChangeKind.CHANGED:
                    held.append(replace(one, status=ChangeKind.ADDED, note=note))
                elif one.status is ChangeKind.UNREADABLE:
                    held.append(one)
        changes += held or (
            replace(one, is_moved=is_moved) for one in _file_changes(name, path, old.get(path), checks, top)
        )
    return sorted(changes, key=lambda change: -change.size)


def _content_now(path: Path, top: Path) -> bytes:
    """Return a file's bytes. A checkout that was made without Git LFS has only a pointer to them."""
    content = path.read_bytes()
    if lfs.is_pointer(content):
        return lfs.smudge(content, path, top) or content
    return content


def _text_now(path: Path, top: Path) -> str:
    text = read_text(path)
    if lfs.is_pointer(text.encode(errors="replace")):
        return decode(_content_now(path, top), path)
    return text


def _most_alike(path: Path, others: Sequence[Path]) -> Path | None:
    """So that moving a golden does not hide a change to its values."""

    def likeness(other: Path) -> float:
        ours, theirs = _words(path), _words(other)
        return len(ours & theirs) / len(ours | theirs) + (other.parent == path.parent)

    near = (other for other in others if other.name == path.name or other.parent == path.parent)
    best = max(near, key=likeness, default=None)
    return best if best and likeness(best) >= _ALIKE else None


@functools.cache
def _words(path: Path) -> frozenset[str]:
    return frozenset(re.split(r"[\W_]", "/".join(path.parts[-3:])))


def _more_general(path: Path, commit: str, top: Path) -> Path | None:
    """The golden beside it, at the commit, whose name is the nearest to its own with parts left out."""

    def is_part(other: Path) -> bool:
        words = iter(path.stem.split("_"))
        return other != path and all(word in words for word in other.stem.split("_"))

    candidates = sorted(
        filter(is_part, path.parent.glob("golden_values_*.json")), key=lambda one: -len(one.name)
    )
    return next((other for other in candidates if git.file_at(commit, other, top) is not None), None)


def _file_changes(
    name: str, path: Path, old_content: OldContent | None, checks: Checks | None, top: Path
) -> Iterator[GoldenChange]:
    if isinstance(old_content, Problem):
        status = ChangeKind.UNREADABLE if path.exists() else ChangeKind.REMOVED
        yield GoldenChange(name, status, note=f"{old_content.message}. {old_content.hint}".rstrip("."))
        return
    old: Parts = {}
    note = ""
    try:
        old = {} if old_content is None else _parts(decode(old_content, path), name, checks)
    except InputError:
        note = "the old version was unusable"
    try:
        new = _parts(_text_now(path, top), name, checks) if path.exists() else {}
        for platform in {**old, **new} or [None]:
            status = (
                ChangeKind.REMOVED
                if platform not in new
                else ChangeKind.CHANGED
                if platform in old
                else ChangeKind.ADDED
            )
            metrics = metric_changes(
                old.get(platform), new.get(platform), checks or Checks(), checks.metrics if checks else None
            )
            if metrics or status is not ChangeKind.CHANGED:
                reasons = new_reasons(old.get(platform), new.get(platform))
                yield GoldenChange(name, status, platform, metrics, note, reasons=reasons)
            elif any(
                old[platform].series(m).values != new[platform].series(m).values
                for m in new[platform].metric_names
            ):
                yield GoldenChange(name, status, platform, note="only in values that are not judged")
    except InputError as error:
        yield GoldenChange(name, ChangeKind.UNREADABLE, note=error.problems[0].message)


def _parts(text: str, name: str, checks: Checks | None) -> Parts:
    position, source = Position(name), checks.wanted if checks else None
    platforms: list[str | None] = [None]
    with contextlib.suppress(InputError):  # it may have another shape, such as JSON Lines
        if form_of(data := parse_object(text, position, unique_keys=False)) is Form.BASELINES:
            platforms = [*data]
    parts = {platform: parse_golden(text, position, platform, source) for platform in platforms}
    for golden in parts.values():
        golden.reference(golden.metric_names)  # so that a fault is blamed on the version that has it
    return parts


def _checks_with_recipe_rules(config: Config) -> dict[Path, Checks]:
    """Return the checks of each test case whose recipe has rules, which its model config alone lacks."""
    cases = Cases(config)
    found = {}
    with contextlib.suppress(InputError):  # lint names what cannot be read
        for job in read_project(config, []).jobs:
            if job.recipe.checks:
                with contextlib.suppress(InputError):
                    case = cases.of(job)
                    if case.folder:
                        found[case.folder.resolve()] = case.checks
    return found


def _checks_in(folder: Path) -> Checks | None:
    """The test's rules say which way is better. Without them, a metric's name does."""
    try:
        paths = (folder / name for name in MODEL_CONFIG_NAMES)
        return next((checks_from_file(path) for path in paths if path.is_file()), None)
    except InputError:
        return None
