"""Adds results to the store, with where their code came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ci_gen.base import git
from ci_gen.base.errors import CiGenError
from ci_gen.history import record
from ci_gen.history.flaky import failing_since
from ci_gen.history.read import RECENT_RECORDS, arrange, read_samples
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.store import HistoryStore, Setting, open_store
from ci_gen.results import ci_environment
from ci_gen.results.result import Result, Status


def keep(
    root: Path,
    setting: Setting,
    results: Iterable[Result],
    env: Mapping[str, str],
    note: Callable[[str], None],
) -> list[Sample] | None:
    """Returns what was new. A store out of reach gives a note and None, and never an error."""
    try:
        return _add(root, setting, list(filter(record.is_new_sample, results)), env) if setting else []
    except CiGenError as error:
        note(f"note: the results were not added to the history: {error}")
        return None


def _add(
    root: Path, setting: Mapping[str, Any], results: list[Result], env: Mapping[str, str]
) -> list[Sample]:
    store = open_store(root, setting)
    results = _without_idle_reuse(root, store, results)
    if not results:
        return []
    # A retried report, or a results folder that has been added to, brings some that are there already.
    since = record.stamp(min(result.finished_at for result in results))
    later = [name for name in store.names() if name >= since]
    known = {sample.key for sample in read_samples(store, later, lambda _: None)}
    groups: dict[tuple[str, str | None, bool], list[Result]] = {}
    for result in results:
        if record.key_of(result) not in known:
            groups.setdefault((result.run, result.commit, result.dirty), []).append(result)
    records = []
    for facts, group in groups.items():
        origin = _pipeline(root, *facts, group[0].is_from_ci, setting.get("default_branch"), env)
        records.append([record.sample_of(result, origin) for result in group])
    if records:
        store.write({record.record_name(samples): record.record_text(samples) for samples in records})
    return [sample for samples in records for sample in samples]


def _without_idle_reuse(root: Path, store: HistoryStore, results: list[Result]) -> list[Result]:
    """A reused result measured nothing new, so it is kept only if it shows that a failing job passes."""
    reused = {
        result.id for result in results if result.reused_from is not None and result.status is Status.PASSED
    }
    failing = set()
    if reused:
        samples = read_samples(store, store.names()[-RECENT_RECORDS:], lambda _: None, reused.__contains__)
        failing = {job.id for job in arrange(root, samples).jobs if failing_since(job.on_default)}
    return [result for result in results if result.reused_from is None or result.id in failing]


def _pipeline(
    root: Path,
    run: str,
    commit: str | None,
    dirty: bool,
    is_from_ci: bool,
    default: str | None,
    env: Mapping[str, str],
) -> RecordedPipeline:
    branch, is_default = _in_ci(default, env) or _in_checkout(root, commit, default)
    is_experiment = dirty and not is_from_ci  # a pipeline's set-up may edit its checkout, as it always does
    facts = RecordedPipeline(
        run, commit, branch=branch, dirty=dirty, is_default=is_default and not is_experiment
    )
    if not (commit and git.head_commit(root) and git.resolve(root, commit)):
        return replace(facts, project_url=_project_url(env))
    shown = ("show", "--no-patch", "--no-show-signature", "--format=%ct %P%n%s", "--end-of-options", commit)
    head, _, subject = git.output(root, *shown).partition("\n")
    when, *parents = head.split()
    return replace(
        facts,
        committed_at=int(when),
        subject=subject.strip()[:200],
        project_url=_project_url(env) or _remote_page(root),
        parent=parents[0] if parents else None,
    )


def _project_url(env: Mapping[str, str]) -> str | None:
    on_github = [env.get(name, "") for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")]
    return env.get("CI_PROJECT_URL") or ("/".join(on_github) if all(on_github) else None)


def _in_ci(default: str | None, env: Mapping[str, str]) -> tuple[str, bool] | None:
    """The branch, and whether it is the default one, if the CI says so."""
    ci = ci_environment.CiEnvironment.of(env)
    ci = replace(ci, default_branch=default or ci.default_branch)
    return (
        (ci.branch or "", ci.is_default_branch)
        if ci.merge_request or (ci.default_branch and ci.branch)
        else None
    )


def _in_checkout(root: Path, commit: str | None, default: str | None) -> tuple[str, bool]:
    """A commit counts if the default branch has it, whichever branch is checked out by now."""
    head = git.head_commit(root)
    if not (commit and head):
        return "", not commit
    current = git.output(root, "branch", "--show-current")
    name = default or git.default_branch(root) or current
    for ref in (f"refs/heads/{name}", f"refs/remotes/origin/{name}"):
        if commit in git.output(root, "rev-list", "--first-parent", ref, "--", check=False).split():
            return name, True
    return current if commit == head else "", False


def _remote_page(root: Path) -> str | None:
    """Both forges serve a project's pages at the address that it is cloned from."""
    url = git.output(root, "config", "remote.origin.url", check=False).rstrip("/").removesuffix(".git")
    if match := re.fullmatch(r"(https?://)(?:[^/]*@)?(.+)", url):
        return match[1] + match[2]
    match = re.fullmatch(r"(?:ssh://)?[\w.-]+@([\w.-]+)(?::[0-9]+/|[:/])(.+)", url)
    return f"https://{match[1]}/{match[2]}" if match else None
