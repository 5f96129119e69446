"""A GitLab pipeline as its files define it, and which of its parts concern ci-gen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import Any

from ci_gen.base.scalars import as_list
from ci_gen.changes.pipeline_yaml import Document, PipelineFiles, as_map, mentions_ci_gen

# The top-level keys that are no jobs. They apply to every job.
GLOBALS = (
    "spec",
    "workflow",
    "default",
    "variables",
    "stages",
    "image",
    "services",
    "cache",
    "before_script",
    "after_script",
)
_DEFAULT_STAGES = ["build", "test", "deploy"]


class GitLabPipeline:
    """A file with all that it includes, merged as GitLab does."""

    def __init__(self, files: PipelineFiles, root: str, document: Document | None = None) -> None:
        """`document` stands in for a root file that is generated. Raises UnreadableFile."""
        self.files = files
        self.documents: dict[str, Document] = {}  # by file; a later one wins
        self.includes: list[tuple[str, Any]] = []  # each entry with the file that has it
        self._add(root, document or files.document(root), {root})
        self.settings: Document = {}
        for part in self.documents.values():
            self.settings = _merged(self.settings, part)
        self.settings.pop("include", None)
        self.jobs = [name for name in self.settings if name not in GLOBALS and not name.startswith(".")]

    def _add(self, name: str, document: Document, seen: set[str]) -> None:
        for entry in as_list(document.get("include") or None):
            self.includes.append((name, entry))
            for included in _local_files(entry, self.files):
                if included not in seen:
                    seen.add(included)
                    self._add(included, self.files.document(included), seen)
        self.documents[name] = document

    def ci_gen_jobs(self) -> set[str]:
        """Return the jobs that mention ci-gen, and those that start a child pipeline for them."""
        mentioning = {name for name, value in self.settings.items() if mentions_ci_gen({name: value})}
        found = {job for job in self.jobs if mentioning & self.with_templates([job])}
        for job in self.jobs:
            for entry in self.child_includes(job):
                children = _local_files(entry, self.files)
                is_generated = as_map(entry).get("job") in found
                if is_generated or any(mentions_ci_gen(self.files.document(name)) for name in children):
                    found.add(job)
        if not found and mentioning.intersection(GLOBALS):
            return set(self.jobs)  # any of them may run it through a variable or a script
        return found

    def children(self) -> list[str]:
        """Return the files that its jobs start as child pipelines."""
        entries = (entry for job in self.jobs for entry in self.child_includes(job))
        return [name for entry in entries for name in _local_files(entry, self.files)]

    def child_includes(self, job: str) -> list[Any]:
        triggers = map(as_map, self.keyword(job, "trigger"))
        return [entry for trigger in triggers for entry in as_list(trigger.get("include"))]

    def keyword(self, job: str, keyword: str) -> list[Any]:
        """Return the values that the job and its templates give a keyword."""
        parts = (as_map(self.settings.get(name)) for name in sorted(self.with_templates([job])))
        return [part[keyword] for part in parts if keyword in part]

    def with_templates(self, names: Collection[str]) -> set[str]:
        """Add all that the names extend or refer to, at any depth."""
        found: set[str] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if isinstance(name, str) and name not in found:
                found.add(name)
                value = self.settings.get(name)
                pending += [*as_list(as_map(value).get("extends")), *_references(value)]
        return found

    def with_needs(self, jobs: Collection[str]) -> set[str]:
        """Add the jobs that these wait for by name, at any depth."""
        found: set[str] = set()
        pending = list(jobs)
        while pending:
            job = pending.pop()
            if not isinstance(job, str) or job in found:
                continue
            found.add(job)
            for needs in (*self.keyword(job, "needs"), *self.keyword(job, "dependencies")):
                pending += (as_map(need).get("job", need) for need in as_list(needs))
        return found

    def stages_of(self, jobs: Collection[str]) -> list[Any]:
        """Return the stages that the jobs use, in the pipeline's order."""
        used = [stage for job in jobs for stage in self.keyword(job, "stage") or ["test"]]
        return [stage for stage in as_list(self.settings.get("stages", _DEFAULT_STAGES)) if stage in used]

    def unread_includes(self, relevant: set[str]) -> list[tuple[str, Any]]:
        """Return the includes whose effect the merged settings do not show."""
        unread = []
        for file, entry in self.includes:
            included = _local_files(entry, self.files)
            has_conditions = bool(as_map(entry).keys() - {"local"})
            if not included:
                unread.append((file, entry))
            elif has_conditions:
                defined = {key for name in included for key in GitLabPipeline(self.files, name).settings}
                if defined & relevant:
                    unread.append((file, entry))
        return unread


def _local_files(entry: Any, files: PipelineFiles) -> list[str]:
    """Return the files of this repository that an entry of `include` names."""
    path = entry.get("local") if isinstance(entry, dict) else entry
    if not isinstance(path, str):
        return []
    glob = path.removeprefix("./").lstrip("/")
    if "*" not in glob:
        return [glob] if glob in files.names else []
    # As on GitLab, `**` crosses folders and `*` does not.
    pattern = ".*".join(re.escape(part).replace(r"\*", "[^/]*") for part in glob.split("**"))
    return [name for name in files.names if re.fullmatch(pattern, name)]


def _references(value: Any) -> Iterator[Any]:
    """Yield the top-level key that each `!reference` in the value starts from."""
    if isinstance(value, dict):
        yield from as_list(value.get("!reference"))[:1]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)


def _merged(below: Document, above: Document) -> Document:
    merged = dict(below)
    for key, value in above.items():
        if isinstance(value, dict) and isinstance(below.get(key), dict):
            value = _merged(below[key], value)
        merged[key] = value
    return merged
