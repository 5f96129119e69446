"""Finds the golden files that changed since a revision, and compares each with its earlier version."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen.base import git, lfs
from ci_gen.base.errors import InputError, Position, Problem
from ci_gen.base.files import decode, read_text
from ci_gen.compare.checks import Checks
from ci_gen.golden.diff import ChangeKind, GoldenChange, metric_changes, new_reasons
from ci_gen.golden.read import Golden, parse_golden
from ci_gen.metrics.json_forms import Form, form_of, parse_object
from ci_gen.plan.case_files import MODEL_CONFIG_NAMES, is_golden_name
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.config import Config
from ci_gen.plan.model_config import checks_from_file
from ci_gen.plan.project import read_project

logger = logging.getLogger(__name__)

_MIN_SIMILARITY = 0.6  # the share of their words that the paths of a golden before and after a move share

# A baselines file has a golden for each platform. Any other file has one, under None.
GoldensByPlatform = dict[str | None, Golden]
# A file's bytes at the base commit, or the problem that kept them from being read.
OldContent = bytes | Problem


@dataclass(frozen=True)
class _GoldenFile:
    """A golden file that differs from the base commit. It may have been added or removed."""

    path: Path
    name: str  # its path from the project's root
    checks: Checks | None  # those of its test case, if they can be read


class _BaseCommit:
    """Reads files as they were at the commit that the working tree is compared with."""

    def __init__(self, top: Path, commit: str) -> None:
        self.top = top  # of the repository
        self.commit = commit
        self._files = git.files_at(top, commit)

    def has(self, path: Path) -> bool:
        """Return whether the commit has a file or a link at this path."""
        return path.is_relative_to(self.top) and path.relative_to(self.top).as_posix() in self._files

    def link_target(self, path: Path) -> Path:
        """Return where a path led at the commit, after following all symbolic links."""
        return git.resolve_links_at(self.commit, path, self.top, self._files)

    def content(self, path: Path) -> OldContent:
        """Return a file's content at the commit. A link is followed if it led to another of its files."""
        target = self.link_target(path)
        if not self.has(target):
            target = path
        try:
            return git.real_file_at(self.commit, target, self.top)
        except InputError as error:
            return error.problems[0]


def changed_goldens(config: Config, revision: str) -> list[GoldenChange]:
    """Return how the goldens changed since a revision, largest change first.

    Like a merge request, this compares with the merge base. So it leaves out what changed only on the
    revision's own branch.
    """
    commit = git.require_commit(config.root, revision)
    merge_base = git.merge_base(config.root, commit) or commit
    base = _BaseCommit(git.top_level(config.root), merge_base)
    files = _changed_golden_files(config, base)

    old_contents = {file.path: base.content(file.path) for file in files if base.has(file.path)}
    removed = {path: content for path, content in old_contents.items() if not path.exists()}
    added = {}
    for file in files:
        if file.path not in old_contents and file.path.is_file():
            added[file.path] = _current_content(file.path, base.top)

    # A file is moved if exactly the same content is removed in one place and added in another.
    moved_contents = set(removed.values()).intersection(added.values())
    lost_files = [file for file in files if file.path in removed and removed[file.path] not in moved_contents]

    changes: list[GoldenChange] = []
    for file in files:
        content = added.get(file.path) or removed.get(file.path)
        is_moved = content in moved_contents
        if file.path in added:
            predecessor_changes = _changes_from_predecessor(file, base, lost_files, is_moved)
            if predecessor_changes:
                changes += predecessor_changes
                continue
        for change in _file_changes(file, old_contents.get(file.path), base.top):
            changes.append(replace(change, is_moved=is_moved))
    return sorted(changes, key=lambda change: -change.size)


def _changed_golden_files(config: Config, base: _BaseCommit) -> list[_GoldenFile]:
    """Return the project's golden files that may differ from the base commit, sorted by path."""
    changed_paths = set(git.changed_files(config.root, base.commit))
    candidates = {path for path in changed_paths if is_golden_name(path.name)}
    candidates.update(_links_to_changes(changed_paths, base))

    root = config.root.resolve()
    results = config.results.resolve()
    test_case_roots = [folder.resolve() for folder in config.test_cases]
    paths = []
    for path in sorted(candidates):
        # A test case's golden always counts, so that a change cannot hide it by calling its folder `results`.
        is_in_test_cases = any(path.is_relative_to(folder) for folder in test_case_roots)
        is_elsewhere_in_project = path.is_relative_to(root) and not path.is_relative_to(results)
        if is_in_test_cases or is_elsewhere_in_project:
            paths.append(path)
    if not paths:
        return []

    checks_with_recipe_rules = _checks_with_recipe_rules(config)
    model_config_checks = functools.cache(_model_config_checks)
    files = []
    for path in paths:
        name = Path(os.path.relpath(path, root)).as_posix()
        checks = checks_with_recipe_rules.get(path.parent) or model_config_checks(path.parent)
        files.append(_GoldenFile(path, name, checks))
    return files


def _links_to_changes(changed_paths: set[Path], base: _BaseCommit) -> Iterator[Path]:
    """Yield the goldens that are symbolic links, and lead to a changed file or to another one than before."""
    for path in git.unignored_files(base.top):
        if not is_golden_name(path.name) or not path.is_symlink():
            continue
        old_target = base.link_target(path)
        new_target = Path(os.path.realpath(path))
        is_redirected = old_target != new_target and old_target.is_relative_to(base.top)
        if is_redirected or new_target in changed_paths:
            yield path


def _checks_with_recipe_rules(config: Config) -> dict[Path, Checks]:
    """Return the checks of each test case whose recipe has rules, which its model config alone lacks.

    The keys are the test cases' folders. What cannot be read is left out, since lint reports it.
    """
    cases = CaseLoader(config)
    try:
        jobs = read_project(config, []).jobs
    except InputError:
        return {}

    checks_by_folder = {}
    for job in jobs:
        if not job.recipe.checks:
            continue
        with contextlib.suppress(InputError):
            case = cases.of(job)
            if case.folder:
                checks_by_folder[case.folder.resolve()] = case.checks
    return checks_by_folder


def _model_config_checks(folder: Path) -> Checks | None:
    """Return the checks in a folder's model config, or None if it has no valid one.

    They say in which direction a metric is better. Without them, that is guessed from the metric's name.
    """
    for name in MODEL_CONFIG_NAMES:
        path = folder / name
        if path.is_file():
            try:
                return checks_from_file(path)
            except InputError:
                return None
    return None


def _changes_from_predecessor(
    file: _GoldenFile, base: _BaseCommit, lost_files: Sequence[_GoldenFile], is_moved: bool
) -> list[GoldenChange]:
    """Compare an added golden with the one that it seems to replace, so that a new name hides no change.

    Return nothing if it replaces none, or has the same values.
    `lost_files` are the removed goldens whose content was not added anywhere else.
    """
    predecessor = _more_general_golden(file.path, base)
    if predecessor:
        note = f"compared with {predecessor.name}, which its jobs read before"
    elif is_moved:
        return []
    else:
        lost_file = _most_similar_file(file.path, lost_files)
        if lost_file is None:
            return []
        predecessor = lost_file.path
        note = f"compared with {lost_file.name}, which is gone"
    logger.debug("the added golden %s is %s", file.name, note)

    changes = []
    for change in _file_changes(file, base.content(predecessor), base.top):
        if change.status is ChangeKind.CHANGED:
            changes.append(replace(change, status=ChangeKind.ADDED, note=note))
        elif change.status is ChangeKind.UNREADABLE:
            changes.append(change)
    return changes


def _more_general_golden(path: Path, base: _BaseCommit) -> Path | None:
    """Return the golden that a new golden's jobs read before it was added, if there is one.

    That is a file in the same folder which the base commit has too, and whose name is the new one with
    parts left out: golden_values_dev.json for golden_values_dev_h100.json. The longest such name wins.
    """
    name_parts = path.stem.split("_")
    candidates = []
    for other in path.parent.glob("golden_values_*.json"):
        if other != path and _is_subsequence(other.stem.split("_"), name_parts):
            candidates.append(other)

    for other in sorted(candidates, key=lambda other: -len(other.name)):
        if git.file_at(base.commit, other, base.top) is not None:
            return other
    return None


def _is_subsequence(parts: Sequence[str], sequence: Sequence[str]) -> bool:
    """Return whether `sequence` has all the parts in the same order, perhaps with others between them."""
    remaining = iter(sequence)
    # Each `in` consumes the iterator up to its match.
    return all(part in remaining for part in parts)


def _most_similar_file(path: Path, files: Sequence[_GoldenFile]) -> _GoldenFile | None:
    """Return the file with the same name or folder whose path is most like `path`, if it is like enough."""
    candidates = [file for file in files if file.path.name == path.name or file.path.parent == path.parent]
    if not candidates:
        return None
    best = max(candidates, key=lambda file: _similarity(path, file.path))
    if _similarity(path, best.path) < _MIN_SIMILARITY:
        return None
    return best


def _similarity(first: Path, second: Path) -> float:
    """Return the share of their words that two paths have in common, plus 1 if they are in one folder."""
    first_words = _path_words(first)
    second_words = _path_words(second)
    similarity = len(first_words & second_words) / len(first_words | second_words)
    if first.parent == second.parent:
        similarity += 1
    return similarity


@functools.cache
def _path_words(path: Path) -> frozenset[str]:
    """Return the words in the last three parts of a golden's path: its model, its test case and its name."""
    ending = "/".join(path.parts[-3:])
    return frozenset(re.split(r"[\W_]", ending))


def _file_changes(file: _GoldenFile, old_content: OldContent | None, top: Path) -> Iterator[GoldenChange]:
    """Compare a file in the working tree with its old content, which is None for an added file.

    Yield a change for each platform whose golden differs, or one that says why the file is unreadable.
    """
    if isinstance(old_content, Problem):
        status = ChangeKind.REMOVED
        if file.path.exists():
            status = ChangeKind.UNREADABLE
        reason = f"{old_content.message}. {old_content.hint}".rstrip(".")
        yield GoldenChange(file.name, status, note=reason)
        return

    old: GoldensByPlatform = {}
    note = ""
    if old_content is not None:
        try:
            old = _parse_goldens(decode(old_content, file.path), file)
        except InputError:
            note = "the old version was unusable"

    try:
        new: GoldensByPlatform = {}
        if file.path.exists():
            new = _parse_goldens(_current_text(file.path, top), file)
        platforms = list({**old, **new}) or [None]
        for platform in platforms:
            change = _platform_change(file, platform, old.get(platform), new.get(platform), note)
            if change:
                yield change
    except InputError as error:
        yield GoldenChange(file.name, ChangeKind.UNREADABLE, note=error.problems[0].message)


def _platform_change(
    file: _GoldenFile, platform: str | None, old: Golden | None, new: Golden | None, note: str
) -> GoldenChange | None:
    """Compare two versions of one platform's golden. Return None if they have the same values."""
    if file.checks:
        metrics = metric_changes(old, new, file.checks, file.checks.metrics)
    else:
        metrics = metric_changes(old, new, Checks(), None)

    if new is None:
        status = ChangeKind.REMOVED
    elif old is None:
        status = ChangeKind.ADDED
    elif metrics:
        status = ChangeKind.CHANGED
    elif _any_value_differs(old, new):
        return GoldenChange(
            file.name, ChangeKind.CHANGED, platform, note="only in values that are not judged"
        )
    else:
        return None
    return GoldenChange(file.name, status, platform, metrics, note, reasons=new_reasons(old, new))


def _any_value_differs(old: Golden, new: Golden) -> bool:
    return any(old.series(metric).values != new.series(metric).values for metric in new.metric_names)


def _parse_goldens(text: str, file: _GoldenFile) -> GoldensByPlatform:
    """Parse one version of a golden file. Raise if any of its metrics is invalid."""
    position = Position(file.name)
    metric_source = None
    if file.checks:
        metric_source = file.checks.wanted

    platforms: list[str | None] = [None]
    with contextlib.suppress(InputError):  # It need not be a JSON object: it may be JSON Lines, for example.
        data = parse_object(text, position, unique_keys=False)
        if form_of(data) is Form.BASELINES:
            platforms = list(data)

    goldens = {platform: parse_golden(text, position, platform, metric_source) for platform in platforms}
    for golden in goldens.values():
        # Metrics are parsed lazily. Read them now, so that an error is blamed on the version that has it.
        golden.reference(golden.metric_names)
    return goldens


def _current_content(path: Path, top: Path) -> bytes:
    """Return a file's bytes in the working tree. If it is only a Git LFS pointer, try to fetch them."""
    content = path.read_bytes()
    if lfs.is_pointer(content):
        return lfs.smudge(content, path, top) or content
    return content


def _current_text(path: Path, top: Path) -> str:
    """Return a file's text in the working tree. If it is only a Git LFS pointer, try to fetch the text."""
    text = read_text(path)
    if lfs.is_pointer(text.encode(errors="replace")):
        return decode(_current_content(path, top), path)
    return text
