"""Compares two versions of ci-gen.yaml."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ci_gen.base.errors import InputError
from ci_gen.base.scalars import as_texts, parse_duration
from ci_gen.changes import harmless
from ci_gen.changes.ci_keywords import keyword_conclusions, normalize_keywords
from ci_gen.changes.edits import Edit, find_edits, is_reordered, only_in_first
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.shell_text import normalized_lines
from ci_gen.plan.config import Config

# These keys act only through the jobs, whose resolved settings are compared one by one.
_COMPARED_IN_JOBS = (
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
# These sections map names to settings, and a name may be written without any.
_SECTIONS_OF_NAMED_ENTRIES = ("scopes", "environments", "platforms", "accelerators")

# The lists in which every item exempts something from a check, each with the message for new items.
_EXEMPTION_LISTS = {
    "untested_paths": "untested_paths gains {items}",
    "lint/ignore": "lint now ignores {items}",
    "fault_signatures": "a crash is now retried if its log has {items}",
    "clusters/*/fault_signatures": "on the cluster {cluster}, a crash is now retried if its log has {items}",
}
# The keys under which the user gives keywords to the jobs of the generated GitLab pipeline.
_GITLAB_JOB_KEYS = ("gitlab/every_job", "gitlab/test_jobs/*", "gitlab/report_job", "gitlab/pipeline/.*")


def config_findings(old: Config, new: Config) -> Iterator[ReviewFinding]:
    """Return a finding for each change to ci-gen.yaml that does not show in the jobs' own settings."""
    all_edits = find_edits(_comparable_settings(old), _comparable_settings(new))
    edits = [edit for edit in all_edits if not edit.is_under(*_COMPARED_IN_JOBS)]
    conclusions = [
        *_compare_exemption_lists(edits),
        *_compare_scope_aliases(old, new),
        *_compare_clusters(old, new),
        *_compare_reuse(old, new),
        *keyword_conclusions(edits, *_GITLAB_JOB_KEYS),
        *_compare_test_job_order(old, new),
    ]
    return classify("ci-gen.yaml", edits, conclusions, harmless.CONFIG)


def _comparable_settings(config: Config) -> dict[str, Any]:
    """Return the file's settings in a form in which two ways of writing the same thing are equal."""
    settings = {key: value for key, value in config.document.items() if value is not None}
    for key in _SECTIONS_OF_NAMED_ENTRIES:
        entries = settings.get(key, {})
        settings[key] = {name: entry or {} for name, entry in entries.items()}
    settings["install"] = normalized_lines(settings.get("install"))
    settings["gitlab"] = normalize_keywords(settings.get("gitlab", {}))
    return settings


def _compare_exemption_lists(edits: Sequence[Edit]) -> Iterator[Conclusion]:
    """Conclude that the tests are weaker if a list of exemptions gains an item, and otherwise not weaker."""
    for edit in edits:
        for pattern, message in _EXEMPTION_LISTS.items():
            if edit.is_under(pattern):
                yield _exemption_conclusion(edit, message)


def _exemption_conclusion(edit: Edit, message: str) -> Conclusion:
    """Judge the edit to one list of exemptions. `message` has places for the new items and the cluster."""
    new_items = as_texts(edit.after or None)  # A key without a value has no items.
    gained = only_in_first(new_items, as_texts(edit.before))
    if not gained:
        return not_weaker(edit)
    cluster = ""
    if edit.is_under("clusters"):
        cluster = edit.key[1]
    return weaker(message.format(items=gained, cluster=cluster), edit)


def _compare_scope_aliases(old: Config, new: Config) -> Iterator[Conclusion]:
    """Yield a conclusion for each scope that now stands for another. Other edits of aliases are harmless."""
    yield not_weaker("scope_aliases/*/scope")
    for name in {**old.scopes, **new.scopes}:
        before = old.scope(name).canonical
        after = new.scope(name).canonical
        if before != after:
            yield unknown(f"scope {name} now stands for {after}, not {before}", ("scope_aliases", name))


def _compare_clusters(old: Config, new: Config) -> Iterator[Conclusion]:
    """Judge added and removed clusters, and the settings of a cluster whose effect is known.

    They are compared here and not in each job, since a pipeline's options can choose any cluster.
    """
    for name in {**old.clusters, **new.clusters}:
        key = ("clusters", name)
        # Adding or removing one is harmless: a job or a pipeline that changes its cluster is listed for that.
        if name not in old.clusters:
            yield Conclusion(Effect.NOT_WEAKER, f"the cluster {name} is added", (key,))
            continue
        if name not in new.clusters:
            yield Conclusion(Effect.NOT_WEAKER, f"the cluster {name} is removed", (key,))
            continue

        before = old.clusters[name]
        after = new.clusters[name]
        if before.type == after.type:
            # The key can be edited without effect, since the cluster `local` exists without being written.
            yield not_weaker((*key, "type"))
        if after.timeouts.retries <= before.timeouts.retries:
            yield not_weaker((*key, "retries"))
        if before.common.check_hardware and not after.common.check_hardware:
            yield weaker(f"the GPUs of the cluster {name} are no longer checked", (*key, "check_hardware"))
        else:
            yield not_weaker((*key, "check_hardware"))


def _compare_reuse(old: Config, new: Config) -> Iterator[Conclusion]:
    """Conclude that the tests are not weaker if reuse is switched off, or its `max_age` does not grow."""
    before = old.document.get("reuse")
    after = new.document.get("reuse")
    if not after:
        yield not_weaker("reuse")
        return
    if not before:
        return
    old_max_age = _max_age_seconds(before)
    new_max_age = _max_age_seconds(after)
    if old_max_age is not None and new_max_age is not None and new_max_age <= old_max_age:
        yield not_weaker("reuse/max_age")


def _max_age_seconds(reuse: Mapping[str, str]) -> int | None:
    """Return the `max_age` of a `reuse` section, or None if it is invalid."""
    try:
        return parse_duration(reuse.get("max_age", "24h"))
    except InputError:
        return None


def _compare_test_job_order(old: Config, new: Config) -> Iterator[Conclusion]:
    """Yield a conclusion if the globs of gitlab.test_jobs are reordered, which shows in no edit."""
    if is_reordered(_test_job_globs(old), _test_job_globs(new)):
        yield unknown("the globs of gitlab.test_jobs are in another order, and a later one wins")


def _test_job_globs(config: Config) -> list[str]:
    gitlab = config.document.get("gitlab") or {}
    return list(gitlab.get("test_jobs") or {})
