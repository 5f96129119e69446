"""Reads a GitLab pipeline from its files, and finds the parts of it that concern ci-gen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ci_gen.base.scalars import as_list
from ci_gen.changes.pipeline_yaml import Document, PipelineFiles, as_map, mentions_ci_gen

# The top-level keys that are not jobs. They apply to every job.
GLOBAL_KEYWORDS = (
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
_DEFAULT_STAGE = "test"


@dataclass(frozen=True)
class GitLabInclude:
    """One entry of an `include` list."""

    file: str  # the file in which it is written
    entry: Any  # a path, a URL, or a map with keys such as `local`, `project` and `rules`


class GitLabPipeline:
    """A file and all the local files that it includes, merged as GitLab merges them."""

    def __init__(self, files: PipelineFiles, root: str, root_document: Document | None = None) -> None:
        """Read the pipeline that starts at the file `root`. Raise UnreadableFile if a file is invalid.

        `root_document` stands in for the content of a root file that is generated.
        """
        self.files = files
        self.documents: dict[str, Document] = {}  # by file name; a later one overrides an earlier one
        self.includes: list[GitLabInclude] = []
        self._add_file(root, root_document or files.document(root), seen={root})

        self.settings: Document = {}
        for document in self.documents.values():
            self.settings = _deep_merge(self.settings, document)
        self.settings.pop("include", None)
        self.jobs = [key for key in self.settings if _is_job_name(key)]

    def _add_file(self, name: str, document: Document, seen: set[str]) -> None:
        """Record the files that a file includes, and then the file itself, which overrides them."""
        for entry in as_list(document.get("include") or None):
            self.includes.append(GitLabInclude(name, entry))
            for included in _local_files(entry, self.files):
                if included not in seen:
                    seen.add(included)
                    self._add_file(included, self.files.document(included), seen)
        self.documents[name] = document

    def ci_gen_jobs(self) -> set[str]:
        """Return the jobs that mention ci-gen or inherit a mention, and those that trigger ci-gen's jobs."""
        mentioning_keys = {key for key, value in self.settings.items() if mentions_ci_gen({key: value})}
        jobs = {job for job in self.jobs if mentioning_keys & self.with_templates([job])}
        for job in self.jobs:
            for entry in self._trigger_includes(job):
                generating_job = as_map(entry).get("job")  # It is a map if it is a `!reference`.
                is_generated_by_ci_gen = isinstance(generating_job, str) and generating_job in jobs
                if is_generated_by_ci_gen or self._names_file_with_ci_gen(entry):
                    jobs.add(job)
        if not jobs and mentioning_keys.intersection(GLOBAL_KEYWORDS):
            return set(self.jobs)  # Any of them may run it through a variable or a script.
        return jobs

    def child_pipeline_files(self) -> list[str]:
        """Return the repository's files that the jobs start as child pipelines."""
        names = []
        for job in self.jobs:
            for entry in self._trigger_includes(job):
                names += _local_files(entry, self.files)
        return names

    def with_templates(self, keys: Collection[str]) -> set[str]:
        """Return these top-level keys and all that they use by `extends` or `!reference`, at any depth."""
        reached: set[str] = set()
        pending = list(keys)
        while pending:
            key = pending.pop()
            if not isinstance(key, str) or key in reached:
                continue
            reached.add(key)
            value = self.settings.get(key)
            pending.extend(as_list(as_map(value).get("extends")))
            pending.extend(_referenced_keys(value))
        return reached

    def with_needs(self, jobs: Collection[str]) -> set[str]:
        """Return these jobs and all that they name under `needs` or `dependencies`, at any depth."""
        reached: set[str] = set()
        pending = list(jobs)
        while pending:
            job = pending.pop()
            if not isinstance(job, str) or job in reached:
                continue
            reached.add(job)
            need_lists = self._keyword_values(job, "needs") + self._keyword_values(job, "dependencies")
            for need_list in need_lists:
                for need in as_list(need_list):
                    # A need is a job's name, or a map that has the name under `job`.
                    pending.append(as_map(need).get("job", need))
        return reached

    def stages_of(self, jobs: Collection[str]) -> list[Any]:
        """Return the stages that the jobs use, in the pipeline's order."""
        used_stages = []
        for job in jobs:
            used_stages += self._keyword_values(job, "stage") or [_DEFAULT_STAGE]
        all_stages = as_list(self.settings.get("stages", _DEFAULT_STAGES))
        return [stage for stage in all_stages if stage in used_stages]

    def opaque_includes(self, relevant_keys: set[str]) -> list[GitLabInclude]:
        """Return the includes whose effect the merged settings do not show.

        These name a file outside the repository, or give rules or inputs to a file with a relevant key.
        """
        opaque = []
        for include in self.includes:
            local_files = _local_files(include.entry, self.files)
            has_options = any(key != "local" for key in as_map(include.entry))
            if not local_files or (has_options and self._keys_defined_by(local_files) & relevant_keys):
                opaque.append(include)
        return opaque

    def _keys_defined_by(self, names: Collection[str]) -> set[str]:
        """Return the top-level keys of these files, and of the files that they include."""
        keys: set[str] = set()
        for name in names:
            keys.update(GitLabPipeline(self.files, name).settings)
        return keys

    def _names_file_with_ci_gen(self, entry: Any) -> bool:
        """Return whether an entry of `include` names a file of the repository that mentions ci-gen."""
        return any(mentions_ci_gen(self.files.document(name)) for name in _local_files(entry, self.files))

    def _trigger_includes(self, job: str) -> list[Any]:
        """Return the entries of a job's `trigger:include`, which make up its child pipeline."""
        entries = []
        for trigger in self._keyword_values(job, "trigger"):
            entries += as_list(as_map(trigger).get("include"))
        return entries

    def _keyword_values(self, job: str, keyword: str) -> list[Any]:
        """Return every value that the job or one of its templates gives a keyword, even overridden ones."""
        values = []
        for key in sorted(self.with_templates([job])):
            keywords = as_map(self.settings.get(key))
            if keyword in keywords:
                values.append(keywords[keyword])
        return values


def _is_job_name(key: str) -> bool:
    """Return whether a top-level key names a job that can run. A leading dot marks a template."""
    return key not in GLOBAL_KEYWORDS and not key.startswith(".")


def _local_files(entry: Any, files: PipelineFiles) -> list[str]:
    """Return the files of this repository that an entry of `include` names, by a path or a glob."""
    path = entry
    if isinstance(entry, dict):
        path = entry.get("local")
    if not isinstance(path, str):
        return []

    path = path.removeprefix("./").lstrip("/")
    if "*" in path:
        pattern = _glob_pattern(path)
        return [name for name in files.names if pattern.fullmatch(name)]
    if path in files.names:
        return [path]
    return []


def _glob_pattern(glob: str) -> re.Pattern[str]:
    """Translate a glob of `include`. As on GitLab, `**` crosses folders and `*` does not."""
    parts = [re.escape(part).replace(r"\*", "[^/]*") for part in glob.split("**")]
    return re.compile(".*".join(parts))


def _referenced_keys(value: Any) -> Iterator[Any]:
    """Yield the top-level key that each `!reference` in a value starts from."""
    if isinstance(value, dict):
        reference_path = as_list(value.get("!reference"))
        if reference_path:
            yield reference_path[0]
        for item in value.values():
            yield from _referenced_keys(item)
    elif isinstance(value, list):
        for item in value:
            yield from _referenced_keys(item)


def _deep_merge(base: Document, override: Document) -> Document:
    """Return `base` with `override` laid over it. Maps are merged, and other values are replaced."""
    merged = dict(base)
    for key, value in override.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _deep_merge(base[key], value)
        else:
            merged[key] = value
    return merged
