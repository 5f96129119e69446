"""Takes one job from its spec to its record: by running it, or by judging values that are stored."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import shown
from ci_gen.base.files import write_atomic
from ci_gen.base.listing import CodeLocation
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import some
from ci_gen.clusters.backend import open_backend
from ci_gen.compare.reference import Reference
from ci_gen.golden.read import Golden
from ci_gen.judge.attempt import Judgement
from ci_gen.launch.checkout import CheckoutWatcher
from ci_gen.launch.inputs import InputPlanner
from ci_gen.launch.measure import Measuring
from ci_gen.launch.notes import before_running
from ci_gen.launch.result import blank_result, judged_result, outcome_digest, write_result
from ci_gen.launch.reuse import ReuseCache, has_failed_timing
from ci_gen.launch.versions import CodeVersions
from ci_gen.plan import megatron
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions
from ci_gen.plan.spec import JobSpec
from ci_gen.results.environment import Environment
from ci_gen.results.folder import JobFolder, create_results_folder
from ci_gen.results.inputs import PlannedInputs
from ci_gen.results.records import clear_run_files, keep_latest, prune
from ci_gen.results.result import Result, Status
from ci_gen.submit.interface import Attaching, SubmitContext


def prune_records(folder: JobFolder, config: Config) -> None:
    """Delete those of the job's earlier records that the project's limits leave no space for."""

    limits = config.record_limits
    prune(folder, limits.keep_logs, limits.keep_values, functools.partial(_is_at_branch_tip, config.root))


def _is_at_branch_tip(root: Path, result: Result) -> bool:
    """Say whether the result ran the code of a local branch, before or after that was committed."""
    if not (result.commit and git.head_commit(root)):
        return False
    tips = git.branch_tips(root)
    if not result.dirty:
        return result.commit in tips
    edits = result.job_inputs.code.edits if result.job_inputs else None
    for tip in (tip for tip, parent in tips.items() if parent == result.commit):
        committed = Snapshot.of_commit(CodeLocation.find(root), tip)
        if (
            edits
            and committed
            and all(committed.files.get(name, "") == file_id for name, file_id in edits.items())
        ):
            return True
    return False


def _read_definitions(spec: JobSpec) -> dict[Path, bytes | None]:
    """Return the content of the files that decide how the next job is judged. A job may overwrite them."""
    contents = {}
    for one in spec.with_reference:
        paths = [*one.definition_files, one.golden_path] if not one.is_isolated else []
        for path in filter(None, paths):
            contents[path] = path.read_bytes() if path.is_file() else None
    return contents


def _restore_comparison(spec: JobSpec, before: dict[Path, bytes | None]) -> None:
    """A script can still reach the checkout, by a path that is written in one of the project's files."""
    path = spec.config_read_by_script
    content = before.get(path) if path else None
    if path and content and spec.case.lightweight:
        megatron.restore_comparison(path, content)


@dataclass(frozen=True)
class PlannedJob:
    """A job with all that was read for it when the command began. Later edits have no effect on it."""

    spec: JobSpec
    inputs: PlannedInputs
    golden: Golden | None
    reference: Reference


@dataclass(frozen=True)
class Launcher:
    """What the jobs of one command share."""

    results: Path
    planner: InputPlanner
    watcher: CheckoutWatcher
    cache: ReuseCache | None
    versions: CodeVersions
    _updated_images: set[tuple[str, str | None]] = field(default_factory=set)
    _image_lock: threading.Lock = field(default_factory=threading.Lock)

    def skip(self, job: Job, options: RunOptions, context: SubmitContext, reason: str) -> Result:
        result = blank_result(job, options, Status.SKIPPED, context, self.planner)
        result = replace(result, reason=reason)
        folder = JobFolder.of(self.results, job.id)
        create_results_folder(self.results)
        keep_latest(folder)
        folder.forget_result()
        folder.write_result(result)
        self.prune(folder)
        return result

    def launch(self, job: PlannedJob, context: SubmitContext, on_run_ended: Callable[[], None]) -> Result:
        """Give the job a new record. `on_run_ended` is called as soon as it no longer needs the cluster."""
        began = time.monotonic()
        spec, folder = job.spec, JobFolder.of(self.results, job.spec.job.id)
        measuring = Measuring(spec, job.reference, folder, context, self.versions)
        create_results_folder(self.results)
        keep_latest(folder)
        folder.set_aside()
        for warning in before_running(spec):
            context.on_status(f"warning: {warning}")

        for one in spec.with_reference:
            self._update_image(one, context)
        result, judgement = self._reuse(job, measuring) or self._run(job, measuring, on_run_ended)
        inputs, criteria = job.inputs.inputs, self.planner.criteria(spec)
        result = replace(
            result,
            seconds=result.seconds or round(time.monotonic() - began, 1),
            job_inputs=inputs.for_sharing(),
            inputs=outcome_digest(inputs, result.environment, criteria, self.planner, context.run),
        )
        if self.cache and not context.stop.is_set():
            notes = self.cache.keep(spec, job.inputs, judgement, result)
            result = replace(result, notes=(*result.notes, *notes))
        result = write_result(result, judgement, measuring)
        self.prune(folder)
        return result

    def _update_image(self, spec: JobSpec, context: SubmitContext) -> None:
        """This comes before reuse, which would take a stale image's values for those of the new one."""
        key = (spec.cluster.name, spec.image)
        with self._image_lock:
            if spec.image and key not in self._updated_images:
                open_backend(spec.cluster, context.env, context.stop).update_image(
                    spec.image, context.on_status
                )
                self._updated_images.add(key)

    def prune(self, folder: JobFolder) -> None:
        prune_records(folder, self.planner.resolver.project.config)

    def _reuse(self, job: PlannedJob, measuring: Measuring) -> tuple[Result, Judgement] | None:
        folder, say = measuring.folder, measuring.context.on_status
        if self.cache is None or folder.submission_file.exists():
            return None
        entry = self.cache.find(job.spec, job.inputs, say)
        if entry is None:
            return None
        judgement = measuring.judge_values(entry.values)
        if has_failed_timing(judgement.score.verdicts, job.spec.case.checks):
            say(f"not reusing the values of run {entry.run}, since their timing would fail")
            return None
        say(f"reusing the values of run {entry.run}, whose inputs were the same")
        judgement = replace(judgement, gpus=entry.gpus, driver=entry.environment.driver)
        clear_run_files(folder)
        write_atomic(folder.reused_values, entry.values.text())
        result = judged_result(measuring, self.planner, job.golden, [judgement], entry.environment)
        result = replace(
            result,
            attempts=(),
            reused_from=entry.run,
            reused_commit=entry.commit,
            reused_finished_at=entry.finished_at,
            saved_gpu_hours=entry.gpu_hours,
        )
        return result, judgement

    def _run(
        self, job: PlannedJob, measuring: Measuring, on_run_ended: Callable[[], None]
    ) -> tuple[Result, Judgement]:
        began = time.monotonic()
        spec, folder, probe = job.spec, measuring.folder, self.planner.probe
        image_before = probe.image_id(spec, afresh=True)
        attaching = Attaching(
            replace(job.inputs, inputs=replace(job.inputs.inputs, environment=Environment(image_before))),
            lambda attempt: probe.read(spec, attempt, None),
        )
        definitions = _read_definitions(spec)
        judgements = measuring.run(attaching)
        _restore_comparison(spec, definitions)
        changed_definitions = [
            path for path, now in _read_definitions(spec).items() if now != definitions[path]
        ]
        on_run_ended()
        seconds = round(time.monotonic() - began, 1)
        folder.reused_values.unlink(missing_ok=True)

        last, changed = judgements[-1], []
        environment = Environment(image_before)
        if not measuring.context.stop.is_set():
            image_after = probe.image_id(spec, afresh=True)  # the job may have pulled it
            environment = probe.read(spec, folder.attempt(last.attempt.number), image_before or image_after)
            if image_before and image_before != image_after:
                changed.append("the image")
        changed += self._edited_meanwhile(job, changed_definitions)

        result = judged_result(measuring, self.planner, job.golden, judgements, environment)
        notes = [
            f"{shown(path)} changed while the job ran. If the job did that, restore it"
            for path in changed_definitions
        ]
        was_edited = bool(changed) and not self.planner.is_in_ci
        if was_edited:
            notes.append(
                f"{some(changed, 3)} changed while the job ran, so its values cannot be accepted or reused. "
                "If the job itself writes a file, add that to .gitignore"
            )
        result = replace(
            result,
            seconds=seconds,
            notes=(*notes, *result.notes),
            changed_while_running=tuple(changed),
            dirty=result.dirty or was_edited,
            accept=None if was_edited else result.accept,
        )
        return result, last

    def _edited_meanwhile(self, job: PlannedJob, changed_definitions: list[Path]) -> list[str]:
        """Return the files that the job could read, and that were edited after the snapshot was taken."""
        in_checkout = [spec for spec in job.spec.with_reference if spec.uses_checkout]
        if not in_checkout:
            return []
        edited = list(filter(job.inputs.reaches, self.watcher.edits()))
        for path in (spec.config_read_by_script for spec in in_checkout):
            if path in changed_definitions:
                edited.append(self.planner.reach.name(path))
        return edited
