"""Adds results to the history, together with the commit and branch that they ran at."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ci_gen.base import git
from ci_gen.base.errors import CiGenError
from ci_gen.history import record
from ci_gen.history.flaky import failing_streak
from ci_gen.history.read import RECENT_RECORDS, Note, build_history, read_samples
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.store import HistoryStore, Setting, open_store
from ci_gen.results import ci_environment
from ci_gen.results.result import Result, Status

logger = logging.getLogger(__name__)

_MAX_SUBJECT_LENGTH = 200
_HTTP_REMOTE = re.compile(r"(?P<scheme>https?://)(?:[^/]*@)?(?P<rest>.+)")
_SSH_REMOTE = re.compile(r"(?:ssh://)?[\w.-]+@(?P<host>[\w.-]+)(?::[0-9]+/|[:/])(?P<path>.+)")


class _Branch(NamedTuple):
    """The branch that a run belongs to. The name is empty if it is not known."""

    name: str
    is_default: bool


def add_to_history(
    root: Path, setting: Setting, results: Iterable[Result], env: Mapping[str, str], note: Note
) -> list[Sample] | None:
    """Add the results to the project's history, and return the samples that were new.

    If the store is unreachable, print a note and return None: the history must never fail a run.
    """
    if not setting:
        return []
    recordable = [result for result in results if record.is_recordable(result)]
    try:
        return _add_results(root, setting, recordable, env)
    except CiGenError as error:
        note(f"note: the results were not added to the history: {error}")
        return None


def _add_results(
    root: Path, setting: Mapping[str, Any], results: list[Result], env: Mapping[str, str]
) -> list[Sample]:
    """Write one record for each pipeline among the results, and return the samples written."""
    store = open_store(root, setting)
    results = _without_uninformative_reuse(root, store, results)
    new_results = _without_already_stored(store, results)
    logger.debug("history: %d of %d recordable results are new", len(new_results), len(results))

    by_pipeline: dict[tuple[str, str | None, bool], list[Result]] = {}
    for result in new_results:
        by_pipeline.setdefault((result.run, result.commit, result.dirty), []).append(result)

    added: list[Sample] = []
    files: dict[str, str] = {}
    for group in by_pipeline.values():
        pipeline = _pipeline_of(group[0], root, setting.get("default_branch"), env)
        samples = [record.sample_of(result, pipeline) for result in group]
        files[record.record_name(samples)] = record.record_text(samples)
        added += samples
    if files:
        store.write(files)
    return added


def _ignore_warning(_: str) -> None:
    """Drop a warning about a damaged record, which `ci-gen history` reports."""


def _without_already_stored(store: HistoryStore, results: list[Result]) -> list[Result]:
    """Drop the results that the store has, as it does when a report is retried or a folder is added again."""
    if not results:
        return []
    oldest_name = record.name_prefix(min(result.finished_at for result in results))
    later_names = [name for name in store.names() if name >= oldest_name]
    stored_keys = {sample.key for sample in read_samples(store, later_names, _ignore_warning)}
    return [result for result in results if record.key_of(result) not in stored_keys]


def _without_uninformative_reuse(root: Path, store: HistoryStore, results: list[Result]) -> list[Result]:
    """Drop reused results, which measured nothing new, unless they show that a failing job passes again."""
    reused_passes = set()
    for result in results:
        if result.reused_from is not None and result.status is Status.PASSED:
            reused_passes.add(result.id)

    failing_ids = set()
    if reused_passes:
        names = store.names()[-RECENT_RECORDS:]
        samples = read_samples(store, names, _ignore_warning, is_wanted=reused_passes.__contains__)
        for job in build_history(root, samples).jobs:
            if failing_streak(job.on_default):
                failing_ids.add(job.id)
    return [result for result in results if result.reused_from is None or result.id in failing_ids]


def _pipeline_of(
    result: Result, root: Path, default_branch: str | None, env: Mapping[str, str]
) -> RecordedPipeline:
    """Describe the pipeline that a result came from, with what the CI and git know about its commit."""
    commit = result.commit
    branch = _branch_in_ci(default_branch, env)
    if branch is None:
        branch = _branch_in_checkout(root, commit, default_branch)

    # Edits in CI are no experiment: a pipeline's set-up makes the same ones every time.
    is_experiment = result.dirty and not result.is_from_ci
    pipeline = RecordedPipeline(
        result.run,
        commit,
        branch=branch.name,
        dirty=result.dirty,
        is_default=branch.is_default and not is_experiment,
        project_url=_project_url_in_ci(env),
    )
    if not (commit and git.head_commit(root) and git.resolve(root, commit)):
        return pipeline

    options = ("--no-patch", "--no-show-signature", "--format=%ct %P%n%s", "--end-of-options")
    header, _, subject = git.output(root, "show", *options, commit).partition("\n")
    timestamp, *parents = header.split()
    return replace(
        pipeline,
        committed_at=int(timestamp),
        subject=subject.strip()[:_MAX_SUBJECT_LENGTH],
        project_url=pipeline.project_url or _project_url_of_origin(root),
        parent=parents[0] if parents else None,
    )


def _branch_in_ci(default_branch: str | None, env: Mapping[str, str]) -> _Branch | None:
    """Return the branch that the CI's variables name, or None if they do not say enough."""
    ci = ci_environment.CiEnvironment.of(env)
    if default_branch:
        ci = replace(ci, default_branch=default_branch)
    if ci.merge_request or (ci.default_branch and ci.branch):
        return _Branch(ci.branch or "", ci.is_default_branch)
    return None


def _branch_in_checkout(root: Path, commit: str | None, default_branch: str | None) -> _Branch:
    """Return a commit's branch. That is the default one if it has the commit, whatever is checked out now."""
    if not commit:
        return _Branch("", is_default=True)  # A project without git has only one line of development.
    head = git.head_commit(root)
    if not head:
        return _Branch("", is_default=False)

    current_branch = git.output(root, "branch", "--show-current")
    default_branch = default_branch or git.default_branch(root) or current_branch
    for ref in (f"refs/heads/{default_branch}", f"refs/remotes/origin/{default_branch}"):
        commits = git.output(root, "rev-list", "--first-parent", ref, "--", check=False).split()
        if commit in commits:
            return _Branch(default_branch, is_default=True)
    if commit == head:
        return _Branch(current_branch, is_default=False)
    return _Branch("", is_default=False)


def _project_url_in_ci(env: Mapping[str, str]) -> str | None:
    """Return the project's web page, from GitLab's or GitHub's variables."""
    if env.get("CI_PROJECT_URL"):
        return env["CI_PROJECT_URL"]
    server = env.get("GITHUB_SERVER_URL")
    repository = env.get("GITHUB_REPOSITORY")
    if server and repository:
        return f"{server}/{repository}"
    return None


def _project_url_of_origin(root: Path) -> str | None:
    """Return the project's web page, which both forges serve at the address that it is cloned from."""
    url = git.output(root, "config", "remote.origin.url", check=False)
    url = url.rstrip("/").removesuffix(".git")
    over_http = _HTTP_REMOTE.fullmatch(url)
    if over_http:
        return over_http["scheme"] + over_http["rest"]  # without the login
    over_ssh = _SSH_REMOTE.fullmatch(url)
    if over_ssh:
        return f"https://{over_ssh['host']}/{over_ssh['path']}"
    return None
