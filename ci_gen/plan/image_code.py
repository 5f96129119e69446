"""Chooses the files by which a pod checks that its image holds the code under test.

Without a shared volume a job runs the code in its image. An image that was built from another commit would
pass whatever the change does.
"""

from __future__ import annotations

import contextlib
import hashlib
import posixpath
from dataclasses import replace

from ci_gen.base import git
from ci_gen.base.job_outputs import SOURCE_SUFFIXES
from ci_gen.base.scalars import is_true
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.settings import Cluster
from ci_gen.plan.change_impact import untested_filter
from ci_gen.plan.config import Config
from ci_gen.plan.spec import JobSpec

_MAX_FILES = 400  # the list is part of the run script, which must fit into one argument of a command
_RECENT_COMMITS = 100
_DIGEST_LENGTH = 8
_VERSION_FILES = ("version.py", "_version.py", "__version__.py")  # a build may rewrite these


def runs_code_of_image(cluster: Cluster) -> bool:
    """Return whether the cluster's jobs are pods that see neither the checkout nor a copy of it."""
    if cluster.traits.container is None:
        return False
    return not cluster.common.workdir and not is_true(cluster.settings.get("shared_checkout"))


def must_check_image(spec: JobSpec) -> bool:
    """Return whether the job relies on its image for the code. A `script_setup` fetches the code itself."""
    return runs_code_of_image(spec.cluster) and not spec.runs_script_setup


def with_image_check(spec: JobSpec, digests: dict[str, str]) -> JobSpec:
    """Return the spec with these files to check, in it and in its reference, where the image has the code."""
    if spec.same_as:
        spec = replace(spec, same_as=with_image_check(spec.same_as, digests))
    if must_check_image(spec):
        return replace(spec, expected_in_image=digests)
    return spec


def source_digests(snapshot: Snapshot, config: Config) -> dict[str, str]:
    """Return a short SHA-256 of each source file, or of those that changed last if there are many."""
    is_untested = untested_filter(config)
    names = []
    for name in sorted(snapshot.files):
        is_source = name.endswith(SOURCE_SUFFIXES) and posixpath.basename(name) not in _VERSION_FILES
        if is_source and not name.startswith("../") and not is_untested(name):
            names.append(name)
    if len(names) > _MAX_FILES:
        names = _last_changed_first(names, snapshot)[:_MAX_FILES]

    digests = {}
    for name in sorted(names):
        with contextlib.suppress(OSError):  # such as a link that leads nowhere
            content = (snapshot.root / name).read_bytes()
            digests[name] = hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
    return digests


def _last_changed_first(names: list[str], snapshot: Snapshot) -> list[str]:
    """Return the names with uncommitted edits first, and then in the order of the recent commits."""
    changed = list(snapshot.edits)
    if snapshot.commit:
        options = ("--first-parent", "-m", "--format=", "--name-only", "--relative", "-z")
        log = git.output(snapshot.root, "log", *options, f"-{_RECENT_COMMITS}", snapshot.commit, "--")
        changed += log.split("\0")
    wanted = set(names)
    return list(dict.fromkeys(name for name in (*changed, *names) if name in wanted))
