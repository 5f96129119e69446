"""Edits to the CI files that run ci-gen, where they touch what runs or what blocks."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import yaml

from ci_gen.base import git
from ci_gen.changes.checks_less import Found

_PIPELINE_FILE = re.compile(r"(\.gitlab-ci|\.gitlab/.*|\.github/workflows/.*)\.ya?ml")
_GATING_LINE = re.compile(
    r"allow_failure|continue-on-error|\b(when|if|strategy):|\|\||ci-gen|FUNCTIONAL_TEST|SCOPE|SINCE|exit 1"
)


def edited_pipelines(root: Path, base: str) -> Iterator[Found]:
    top = git.top_level(root)

    def read_then(name: str) -> bytes:
        return git.file_at(base, top / name, top) or b""

    def read_now(name: str) -> bytes:
        return (top / name).read_bytes() if (top / name).is_file() else b""

    at_base = git.files_at(top, base)
    changed = {path.relative_to(top).as_posix() for path in git.changed_files(root, base)}
    then, now = _gitlab_files(at_base, read_then), _gitlab_files({*at_base, *changed}, read_now)
    # GitLab merges the jobs of one name, so any file of a pipeline that has ci-gen's jobs can alter them.
    had_jobs = any(b"ci-gen" in content for content in then.values())
    for name in sorted({*filter(_PIPELINE_FILE.fullmatch, changed), *then, *now}):
        is_newly_included = had_jobs and name in now and name not in then
        old = b"" if is_newly_included else then.get(name) or read_then(name)
        new = read_now(name)
        if b"ci-gen" in old and not (top / name).is_file():
            yield name, "the pipeline file is gone"
        elif b"ci-gen" in old or (had_jobs and name in now and b"ci-gen" in new):
            before, after = _meaningful_lines(old), _meaningful_lines(new)
            lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
            yield from (
                (name, f"the pipeline {'gains' if line[0] == '+' else 'loses'} '{line[1:]}'")
                for line in lines
                if line[0] != "@" and _GATING_LINE.search(line)
            )


def _gitlab_files(names: Collection[str], read: Callable[[str], bytes]) -> dict[str, bytes]:
    """The content of .gitlab-ci.yml, and of each file among the names that it includes, at any depth."""
    files: dict[str, bytes] = {}
    globs = [".gitlab-ci.yml"]
    while globs:
        for name in fnmatch.filter(names, globs.pop()):
            if name not in files:
                files[name] = read(name)
                globs += _local_includes(files[name])
    return files


def _local_includes(content: bytes) -> Iterator[str]:
    try:
        # This loader takes any tag, such as !reference. A document before the last is the `spec` header.
        *_, document = None, *yaml.load_all(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return  # GitLab runs no such pipeline
    included = document.get("include") if isinstance(document, dict) else None
    for item in included if isinstance(included, list) else [included]:
        if isinstance(name := item.get("local") if isinstance(item, dict) else item, str):
            yield name.removeprefix("./").lstrip("/")


def _meaningful_lines(content: bytes) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in content.decode(errors="replace").splitlines())
    return list(filter(None, lines))
