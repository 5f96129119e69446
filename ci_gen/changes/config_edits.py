"""Compares two versions of ci-gen.yaml."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import as_texts, parse_duration
from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions, with_plain_scripts
from ci_gen.changes.edits import Edit, differences, is_reordered, lacking
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.shell_text import commands
from ci_gen.plan.config import Config

# These keys act only through the jobs, whose resolved settings are compared one by one.
_SEEN_IN_JOBS = (
    "recipes",
    "test_cases",
    "templates",
    "scopes/*/n_repeat",
    "scopes/*/time_limit",
    "scope_aliases/*/cadence",
    "default_cadence",
    "environments/*/image",
    "environments/*/env",
    "images",
    "platforms/*/cluster",
    "platforms/*/accelerator",
    "platforms/*/whole_node_gpus",
    "platforms/*/facts",
    "accelerators/*/compute_capability",
    "accelerators/*/features",
    "accelerators/*/smi_name",
    "suites",
    "exit_code_only",
    "CHECKS",
)
_OF_NAMED_ENTRIES = ("scopes", "environments", "platforms", "accelerators")

# Lists in which every item excuses something, with the words for a new item.
_EXEMPTIONS = {
    "untested_paths": "untested_paths gains {items}",
    "lint/ignore": "lint now ignores {items}",
    "fault_signatures": "a crash is now retried if its log has {items}",
    "clusters/*/fault_signatures": "on the cluster {cluster}, a crash is now retried if its log has {items}",
}


def config_findings(old: Config, new: Config) -> Iterator[ReviewFinding]:
    edits = [
        edit for edit in differences(_settings(old), _settings(new)) if not edit.is_under(*_SEEN_IN_JOBS)
    ]
    conclusions = [
        *_exemptions(edits),
        *_scope_aliases(old, new),
        *_clusters(old, new),
        *_reuse(old, new),
        *_job_keywords(old, new, edits),
    ]
    return classify("ci-gen.yaml", edits, conclusions, harmless.CONFIG)


def _settings(config: Config) -> dict[str, Any]:
    settings = {key: value for key, value in config.document.items() if value is not None}
    for key in _OF_NAMED_ENTRIES:
        settings[key] = {name: entry or {} for name, entry in settings.get(key, {}).items()}
    settings["install"] = commands(settings.get("install"))
    settings["gitlab"] = with_plain_scripts(settings.get("gitlab", {}))
    return settings


def _exemptions(edits: Sequence[Edit]) -> Iterator[Conclusion]:
    for edit in edits:
        for pattern, words in _EXEMPTIONS.items():
            if not edit.is_under(pattern):
                continue
            if gained := lacking(as_texts(edit.after or None), as_texts(edit.before)):
                cluster = edit.key[1] if edit.is_under("clusters") else ""
                yield weaker(words.format(items=gained, cluster=cluster), edit)
            else:
                yield not_weaker(edit)


def _scope_aliases(old: Config, new: Config) -> Iterator[Conclusion]:
    yield not_weaker("scope_aliases/*/scope")
    for name in {**old.scopes, **new.scopes}:
        before, after = old.scope(name).canonical, new.scope(name).canonical
        if before != after:
            yield unknown(f"scope {name} now stands for {after}, not {before}", ("scope_aliases", name))


def _clusters(old: Config, new: Config) -> Iterator[Conclusion]:
    """Compare the clusters here and not in each job, since a pipeline's options can choose any of them."""
    for name in {**old.clusters, **new.clusters}:
        key = ("clusters", name)
        if name not in old.clusters or name not in new.clusters:
            # A job or a pipeline that changes its cluster is listed for that.
            change = "added" if name in new.clusters else "removed"
            yield Conclusion(Effect.NOT_WEAKER, f"the cluster {name} is {change}", (key,))
            continue
        before, after = old.clusters[name], new.clusters[name]
        if before.type == after.type:
            yield not_weaker((*key, "type"))  # `local` exists without being written
        if after.timeouts.retries <= before.timeouts.retries:
            yield not_weaker((*key, "retries"))
        if before.common.check_hardware and not after.common.check_hardware:
            yield weaker(f"the GPUs of the cluster {name} are no longer checked", (*key, "check_hardware"))
        else:
            yield not_weaker((*key, "check_hardware"))


def _reuse(old: Config, new: Config) -> Iterator[Conclusion]:
    before, after = old.document.get("reuse"), new.document.get("reuse")
    if not after:
        yield not_weaker("reuse")
    elif before and _max_age(after) <= _max_age(before):
        yield not_weaker("reuse/max_age")


def _max_age(reuse: dict[str, str]) -> float:
    try:
        return parse_duration(reuse.get("max_age", "24h"))
    except InputError:
        return math.nan  # no comparison with it holds


def _job_keywords(old: Config, new: Config, edits: Sequence[Edit]) -> Iterator[Conclusion]:
    jobs = ("gitlab/every_job", "gitlab/test_jobs/*", "gitlab/report_job", "gitlab/pipeline/.*")
    yield from keyword_conclusions(edits, *jobs)
    if is_reordered(_test_job_globs(old), _test_job_globs(new)):
        yield unknown("the globs of gitlab.test_jobs are in another order, and a later one wins")


def _test_job_globs(config: Config) -> list[str]:
    gitlab = config.document.get("gitlab") or {}
    return list(gitlab.get("test_jobs") or {})
