"""Keeps measured values by their inputs, so that a job with the same inputs is judged and not run.

The cache is a folder with these files, where OWNER is a branch or a user:

    OWNER/JOB/INPUTS_DIGEST.json        an entry
    OWNER/JOB/INPUTS_DIGEST.HASH.red    says that a pipeline has failed the job, so that its retry runs
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ci_gen import __version__
from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import Stamp
from ci_gen.base.files import read_text, write_atomic
from ci_gen.base.records import from_json, to_json
from ci_gen.base.text import list_some, short_hash
from ci_gen.compare.checks import Checks
from ci_gen.compare.verdict import Finding, Verdict
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.other_files import OtherFiles, TooManyFiles
from ci_gen.launch.redact_results import without_secrets
from ci_gen.launch.stored_values import StoredValues
from ci_gen.plan.case import TestType
from ci_gen.plan.config import ReuseSettings
from ci_gen.plan.spec import JobSpec
from ci_gen.results.ci_environment import CiEnvironment
from ci_gen.results.environment import Environment
from ci_gen.results.folder import create_results_folder
from ci_gen.results.inputs import Inputs, PlannedInputs, differences
from ci_gen.results.names import folder_name
from ci_gen.results.result import Result, Status

logger = logging.getLogger(__name__)

_SHARED_OWNER = "default-branch"  # its entries serve every pipeline
_INPUTS_DIGEST_GLOB = "[0-9a-f]" * 40
_LIBRARIES_KEY = "Python files outside the project"  # in `Inputs.other_files`
_TOO_MANY_FILES = (
    "it can read too many ignored or linked files to check; list unused ones in 'untested_paths'"
)


@dataclass(frozen=True)
class ReuseEntry:
    """The values of one run, and all that they depended on. It is stored as JSON."""

    run: str
    stored_at: float
    inputs: Inputs
    environment: Environment
    values: StoredValues
    gpus: tuple[str, ...]
    gpu_hours: float
    rejected_with: str | None  # the id of the golden by which the job's own script failed it
    commit: str | None = None
    finished_at: str = ""


class ReuseCache:
    """The folder of stored values, as one command uses it. If it is unreachable, no verdict changes."""

    def __init__(
        self, settings: ReuseSettings, planner: InputPlanner, specs: Sequence[JobSpec], env: Mapping[str, str]
    ) -> None:
        self._settings = settings
        self._planner = planner
        self._env = env
        self._began_ns = time.time_ns()
        reusable_specs = [spec for spec in specs if not _why_never_reused(spec)]
        self._other_files = OtherFiles(planner, reusable_specs)
        self._other_files_lock = threading.Lock()
        self._pipeline = CiEnvironment.of(env)
        if self._pipeline.is_default_branch:
            self._owner = _SHARED_OWNER
        else:
            self._owner = folder_name(self._pipeline.owner)
        self._remove_expired()

    # Finding values

    def find(
        self, spec: JobSpec, planned: PlannedInputs, on_status: Callable[[str], None]
    ) -> ReuseEntry | None:
        """Return an entry that can stand for a run of the planned job, or None.

        Where the user might have expected one, `on_status` is told why there is none.
        """
        reason = self._why_job_must_run(spec)
        if reason:
            logger.debug("%s is not reused: %s", spec.job.id, reason)
            return None
        try:
            return self._find_entry(spec, planned, on_status)
        except TooManyFiles:
            logger.debug("%s is not reused: %s", spec.job.id, _TOO_MANY_FILES)
            return None

    def _why_job_must_run(self, spec: JobSpec) -> str | None:
        """Return why the job runs whatever the cache holds, or None if it may be reused."""
        if spec.options.no_reuse:
            return "--no-reuse was given"
        if self._pipeline.always_runs:
            return "this kind of pipeline always runs its jobs"
        return _why_never_reused(spec)

    def _find_entry(
        self, spec: JobSpec, planned: PlannedInputs, on_status: Callable[[str], None]
    ) -> ReuseEntry | None:
        job_id = spec.job.id
        inputs = self._inputs_for_reuse(spec, planned)
        own_path = self._entry_path(self._owner, spec, inputs)
        if self._red_mark_path(own_path, spec).exists():
            logger.debug("%s is not reused: it has failed with these inputs in this pipeline", job_id)
            on_status("not reusing its values, since this is a retry of a red job")
            return None

        shared_path = self._entry_path(_SHARED_OWNER, spec, inputs)
        entries = self._read_entries([own_path, shared_path])
        if not entries:
            # The newest entry may fit although its digest differs. If not, it shows what has changed.
            all_entries = self._read_entries(own_path.parent.glob("*.json"))
            all_entries.sort(key=lambda entry: entry.stored_at)
            entries = all_entries[-1:]
        if not entries:
            logger.debug("%s is not reused: no values are stored for it", job_id)
            return None

        planned = replace(planned, inputs=inputs)
        for entry in entries:
            reason = self._why_entry_does_not_fit(entry, spec, planned)
            if reason is None:
                return entry
            logger.debug("%s does not reuse run %s: %s", job_id, entry.run, reason)
        on_status(f"not reusing the values of run {entries[-1].run}; {reason}")
        return None

    def _why_entry_does_not_fit(self, entry: ReuseEntry, spec: JobSpec, planned: PlannedInputs) -> str | None:
        """Return why the entry cannot stand for a run of the planned job, or None if it can."""
        with self._other_files_lock:
            libraries = self._other_files.libraries(spec, entry.environment)
        planned = replace(planned, inputs=_with_libraries(planned.inputs, libraries))
        recorded = replace(entry.inputs, environment=entry.environment)
        changes = differences(recorded, planned, strict=True)
        if changes:
            return f"what changed: {changes}"
        reason = _why_environment_is_unknown(spec, planned, entry.environment)
        if reason:
            return reason
        if not entry.values.can_be_judged_by(spec.case.checks):
            return "what changed: METRICS or METRIC_SOURCE"
        if entry.rejected_with == self._golden_id(spec):
            return "the job's own script rejected them"
        return None

    # Storing values

    def store(self, spec: JobSpec, planned: PlannedInputs, judgement: Judgement, result: Result) -> list[str]:
        """Store the job's values if they may be reused. Return notes for the user."""
        if _why_never_reused(spec):
            return []
        try:
            reason = self._try_to_store(spec, planned, judgement, result)
        except TooManyFiles:
            reason = _TOO_MANY_FILES
        except InputError as error:
            problem = error.problems[0]
            reason = f"{problem.position}: {problem.message}"
        if not reason:
            return []
        logger.debug("%s is not stored for reuse: %s", spec.job.id, reason)
        return [f"its values are not kept for reuse, since {reason}"]

    def _try_to_store(
        self, spec: JobSpec, planned: PlannedInputs, judgement: Judgement, result: Result
    ) -> str | None:
        """Write the job's entry, and its red mark if it failed.

        Return why no entry was written, but only where the user can do something about it.
        """
        job = spec.job
        inputs = self._inputs_for_reuse(spec, planned)
        path = self._entry_path(self._owner, spec, inputs)
        create_results_folder(self._settings.path)
        if result.status.exit_code:
            write_atomic(self._red_mark_path(path, spec), "")
        if result.reused_from:
            return None

        # This also learns which ignored files the job writes, so it is done even if nothing is stored.
        with self._other_files_lock:
            edits = [*result.changed_while_running, *self._other_files.edits(spec)]

        values = StoredValues.of(spec, judgement)
        if values is None or result.status not in (Status.PASSED, Status.FAILED):
            logger.debug("%s is not stored for reuse: its values are incomplete or too many", job.id)
            return None
        if has_failed_timing(result.verdicts, spec.case.checks):
            logger.debug("%s is not stored for reuse: a timing failed", job.id)
            return None
        reason = _why_environment_is_unknown(spec, planned, result.environment)
        if reason:
            return reason

        with self._other_files_lock:
            libraries = self._other_files.libraries(spec, result.environment, refresh=True)
        edits += [name for name, stamp in libraries.items() if stamp.changed > self._began_ns]
        if edits:
            hint = "list a file that no test reads in 'untested_paths'"
            return f"{list_some(edits, 3)} changed while it ran; {hint}"

        entry = ReuseEntry(
            run=result.run,
            stored_at=time.time(),
            inputs=_with_libraries(inputs, libraries),
            environment=result.environment,
            values=values,
            gpus=judgement.gpus,
            gpu_hours=job.nodes * job.gpus * judgement.attempt.run_seconds / 3600,
            rejected_with=self._golden_id(spec) if judgement.is_rejected else None,
            commit=result.commit,
            finished_at=result.finished_at,
        )
        secret_values = [self._env.get(name, "") for name in spec.secrets]
        _write_entry(path, without_secrets(entry, secret_values))
        logger.debug("%s is stored for reuse in %s", job.id, path)
        return None

    # The cache's files

    def _inputs_for_reuse(self, spec: JobSpec, planned: PlannedInputs) -> Inputs:
        """Return the planned inputs with those that only reuse counts: ci-gen's version and other files."""
        settings = {**planned.inputs.settings, "ci-gen's version": __version__}
        return replace(planned.inputs, settings=settings, other_files=self._other_files.digests(spec))

    def _entry_path(self, owner: str, spec: JobSpec, inputs: Inputs) -> Path:
        return self._settings.path / owner / folder_name(spec.job.id) / f"{inputs.digest()}.json"

    def _red_mark_path(self, entry_path: Path, spec: JobSpec) -> Path:
        """Return the file which says that this pipeline has failed these inputs, by the same criteria."""
        run_and_criteria = (self._pipeline.run, self._planner.criteria(spec))
        digest = short_hash(repr(run_and_criteria), 16)
        return entry_path.with_suffix(f".{digest}.red")

    def _golden_id(self, spec: JobSpec) -> str:
        return self._planner.criteria(spec).golden or "none"

    def _read_entries(self, paths: Iterable[Path]) -> list[ReuseEntry]:
        """Return the entries in these files, leaving out those that are unreadable or have expired."""
        entries = []
        for path in paths:
            entry = _read_entry(path)
            if entry and abs(time.time() - entry.stored_at) < self._settings.max_age:
                entries.append(entry)
        return entries

    def _remove_expired(self) -> None:
        """Delete expired entries and red marks, and the folders that this leaves empty."""
        try:
            paths = list(self._settings.path.glob(f"*/*/{_INPUTS_DIGEST_GLOB}.*"))
        except OSError:
            return
        for path in paths:
            with contextlib.suppress(OSError):  # rmdir fails for a folder that is not empty
                age = time.time() - path.stat().st_mtime
                if age > self._settings.max_age:
                    path.unlink()
                    os.rmdir(path.parent)
                    os.rmdir(path.parent.parent)


def _write_entry(path: Path, entry: ReuseEntry) -> None:
    text = json.dumps(to_json(entry))
    write_atomic(path, json.dumps({"digest": _checksum(path, text), "entry": text}))


def _read_entry(path: Path) -> ReuseEntry | None:
    """Return the file's entry, or None if it is missing, damaged or from an earlier release."""
    try:
        stored = json.loads(read_text(path))
        if stored["digest"] != _checksum(path, stored["entry"]):
            return None
        return from_json(ReuseEntry, json.loads(stored["entry"]))
    except (InputError, ValueError, KeyError, TypeError, RecursionError):
        return None


def _checksum(path: Path, entry_text: str) -> str:
    """Return a digest that shows whether an entry was damaged, or its file renamed."""
    return short_hash(path.name + entry_text, 32)


def has_failed_timing(verdicts: Sequence[Verdict], checks: Checks) -> bool:
    """Return whether a time or a throughput failed. That may be the node's fault, so it needs a new run."""
    for verdict in verdicts:
        for failure in verdict.failures:
            if failure.finding is Finding.MISMATCH and checks.rule(failure.metric).kind.is_speed:
                return True
    return False


def _why_never_reused(spec: JobSpec) -> str | None:
    """Return why values are neither stored nor reused for this kind of job, or None if they are."""
    if spec.case.not_compared:
        return "it compares no values"
    if spec.options.record_checkpoints:
        return "it runs to record checkpoints"
    if spec.case.kind is TestType.RELEASE:
        return "it is a release test"
    if spec.is_isolated:
        return "it is compared with another commit"
    if spec.same_as:
        return "it is compared with another job"
    return None


def _why_environment_is_unknown(
    spec: JobSpec, planned: PlannedInputs, environment: Environment
) -> str | None:
    """Return why a later command could not tell whether the environment is the same, or None if it could."""
    current = planned.observe(environment)
    if spec.image:
        if current is None or not environment.image_id:
            return f"the content of the image {spec.image} is not known; name it by its digest"
    elif current is None or not environment.is_complete:
        return "the Python that it uses cannot be looked at without running it"
    if environment.gpu and not current.gpu:
        return "nvidia-smi names no GPU here"
    return None


def _with_libraries(inputs: Inputs, libraries: Mapping[str, Stamp]) -> Inputs:
    """Return the inputs with a digest of the source files that the job's Python can import."""
    files = sorted((name, stamp.size, stamp.modified) for name, stamp in libraries.items())
    digest = short_hash(repr(files), 32)
    return replace(inputs, other_files={**inputs.other_files, _LIBRARIES_KEY: digest})
