"""Compares two versions of a job's test case: what it runs, step by step."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_gen.changes import harmless
from ci_gen.changes.edits import Edit, differences, is_reordered, lacking
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.jobs import JobVersion
from ci_gen.changes.shell_text import commands
from ci_gen.changes.verdict_edits import verdict_conclusions
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.layers import is_removal, section
from ci_gen.plan.steps import Step

_SCRIPTS = ("BEFORE_SCRIPT", "AFTER_SCRIPT", "REWIND_SCRIPT")
_ARGUMENTS = ("MODEL_ARGS*", "RESUME_ARGS", "FLAG_SETS", "ARGS_STYLE", "COMMAND")
_STEP_COUNTS = ("TRAIN_STEPS", "MODEL_ARGS*/--train-iters", "MODEL_ARGS*/--exit-interval")
_RESUMING = ("TEST_TYPE", "RESUME_*", "MODEL_ARGS_2", "CHECKPOINT_PATTERN")
_WITH_RESUME = {TestType.REGULAR: TestType.CKPT_RESUME, TestType.FROZEN_START: TestType.FROZEN_RESUME}
_OUTPUT_FOLDER = re.compile(r"OUTPUT_PATH|TENSORBOARD_PATH")


def case_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    subject = new.job.id
    was, case = old.case, new.case
    if was is None or case is None:
        if was is not None:
            yield ReviewFinding(subject, "its model config is now missing or invalid", Effect.UNKNOWN)
        elif case is not None:
            text = "its model config was missing or invalid, so the new one is compared with nothing"
            yield ReviewFinding(subject, text, Effect.UNKNOWN)
        return

    edits = [
        *_step_edits(was, case),
        *differences(_overlays(old, was), _overlays(new, case)),
        *_inherited_checks(old, new),
    ]
    conclusions = [
        *verdict_conclusions(old, new, was, case, edits),
        *_resuming(was, case),
        *_length(was, case, edits),
        *_steps(was, case),
        *_order(was, case, edits),
        *_after_script(was, case),
    ]
    yield from classify(subject, edits, conclusions, harmless.MODEL_CONFIG)


def _paired_steps(was: Case, case: Case) -> list[tuple[Step, Step]]:
    """Pair the steps by name. The judged ones make a pair also if that step was renamed."""
    old_steps = {step.name: step for step in was.steps}
    pairs = [(old_steps[step.name], step) for step in case.steps if step.name in old_steps]
    paired_names = {step.name for step, _ in pairs}
    if paired_names.isdisjoint({was.judged_step.name, case.judged_step.name}):
        pairs.append((was.judged_step, case.judged_step))
    return pairs


def _step_edits(was: Case, case: Case) -> Iterator[Edit]:
    """Yield the edits of each step's settings. One that every step has is given once."""
    by_step = {
        after.name: list(differences(_settings(before), _settings(after)))
        for before, after in _paired_steps(was, case)
    }
    first = next(iter(by_step.values()), [])
    shared = [edit for edit in first if all(edit in edits for edits in by_step.values())]
    yield from shared
    for name, edits in by_step.items():
        yield from (replace(edit, owner=f"step {name}") for edit in edits if edit not in shared)


def _settings(step: Step) -> dict[str, Any]:
    settings = {key: value for key, value in step.settings.items() if value is not None}
    for key in _SCRIPTS:
        if lines := commands(settings.pop(key, None)):
            settings[key] = lines
    unset = {name: "(unset)" for name, value in step.env.items() if value is None}
    settings["ENV_VARS"] = {**settings.get("ENV_VARS", {}), **unset}
    return settings


def _overlays(version: JobVersion, case: Case) -> dict[str, Any]:
    """Return what the steps' settings lack: lightweight mode, and the flags that a resumed run drops."""
    if case.model_config is None:
        return {}
    written = case.model_config.settings(version.job.facts())
    resume_arguments = section(written, "RESUME_ARGS")
    dropped = {flag: "(removed)" for flag, value in resume_arguments.items() if is_removal(value)}
    return {"LIGHTWEIGHT": section(written, "LIGHTWEIGHT"), "RESUME_ARGS": dropped}


def _inherited_checks(old: JobVersion, new: JobVersion) -> Iterator[Edit]:
    layers = {
        "project": (old.revision.project.config.checks, new.revision.project.config.checks),
        "recipe": (old.job.recipe.checks, new.job.recipe.checks),
    }
    for owner, (before, after) in layers.items():
        yield from (replace(edit, owner=owner) for edit in differences(before, after, ("CHECKS",)))


def _resuming(was: Case, case: Case) -> Iterator[Conclusion]:
    if was.kind is case.kind:
        return
    if was.kind.resumes and not case.kind.resumes:
        yield weaker(
            f"no longer resumes: TEST_TYPE {was.kind.value} -> {case.kind.value}", *_RESUMING, "REWIND_SCRIPT"
        )
    elif _WITH_RESUME.get(was.kind) is case.kind:
        yield not_weaker(*_RESUMING)


def _length(was: Case, case: Case, edits: Sequence[Edit]) -> Iterator[Conclusion]:
    """Compare how many steps are trained, and how many repeats Megatron-LM's runner makes."""
    old_steps, new_steps = was.train_steps, case.train_steps
    counts = [
        edit
        for edit in edits
        if edit.is_under(*_STEP_COUNTS)
        and edit.before in (None, str(old_steps))
        and edit.after in (None, str(new_steps))
    ]
    if old_steps and not new_steps:
        yield unknown(f"steps {old_steps} -> not stated", *counts)
    elif old_steps and new_steps and new_steps < old_steps:
        yield weaker(f"steps {old_steps} -> {new_steps}", *counts)
    elif old_steps and new_steps and new_steps > old_steps:
        # An argument that comes or goes may change more than the length.
        yield not_weaker("TRAIN_STEPS", *(edit for edit in counts if edit.before and edit.after))

    old_resumed, new_resumed = _resumed_steps(was), _resumed_steps(case)
    resumes_later = (case.resume_step or 0) > (was.resume_step or 0)
    if was.kind.resumes and case.kind.resumes and resumes_later and new_resumed < old_resumed:
        yield weaker(f"steps after resuming {old_resumed} -> {new_resumed}", "RESUME_STEP")

    if was.own_repeats and case.own_repeats and case.own_repeats < was.own_repeats:
        yield weaker(f"N_REPEAT {was.own_repeats} -> {case.own_repeats}", "ENV_VARS/N_REPEAT")
    elif was.own_repeats and case.own_repeats:
        yield not_weaker("ENV_VARS/N_REPEAT")


def _resumed_steps(case: Case) -> int:
    return (case.train_steps or 0) - (case.resume_step or 0)


def _steps(was: Case, case: Case) -> Iterator[Conclusion]:
    """Compare which steps there are, and what their logs must hold."""
    pairs = _paired_steps(was, case)
    kept_old = [before.name for before, _ in pairs]
    kept_new = [after.name for _, after in pairs]
    for step in was.steps:
        if step.name not in kept_old:
            yield weaker(f"the step '{step.name}' is gone")
    for step in case.steps:
        if step.name not in kept_new:
            yield unknown(f"has a new step '{step.name}'")

    if is_reordered([step.name for step in was.steps], kept_old):
        yield unknown(f"its steps run in another order: {', '.join(step.name for step in case.steps)}")

    yield not_weaker("EXPECT_LOG")
    for before, after in pairs:
        if lost := lacking(before.expect_log, after.expect_log):
            yield weaker(f"no longer expects in its log: {lost}", "EXPECT_LOG")


def _order(was: Case, case: Case, edits: Sequence[Edit]) -> Iterator[Conclusion]:
    """Find what changes a command while every setting reads the same, as when two flags swap places."""
    if any(edit.is_under(*_ARGUMENTS) and not edit.is_under(*_STEP_COUNTS, *_RESUMING) for edit in edits):
        return  # the arguments are listed already
    both_resume = was.kind.resumes and case.kind.resumes
    compares_second_run = both_resume and not any(edit.is_under(*_RESUMING) for edit in edits)
    counts = [edit for edit in edits if edit.is_under(*_STEP_COUNTS)]
    for before, after in _paired_steps(was, case):
        first_differs = _words_differ(before.arguments, after.arguments, counts)
        second_differs = _words_differ(before.second_arguments, after.second_arguments, counts)
        flag_sets_differ = _rendered_flag_sets(before) != _rendered_flag_sets(after)
        if first_differs or (compares_second_run and second_differs) or flag_sets_differ:
            yield unknown("its arguments are in another order, or are written in another way")

        refers_to_variables = any("$" in (value or "") for value in after.env.values())
        if refers_to_variables and is_reordered(list(before.env), list(after.env)):
            yield unknown("its variables are set in another order")


def _words_differ(old: Sequence[str], new: Sequence[str], counts: Sequence[Edit]) -> bool:
    """Say whether the arguments differ in more than the edited step counts."""
    flags = tuple(edit.key[-1] for edit in counts)

    def other_words(words: Sequence[str]) -> list[str]:
        with_previous = zip(("", *words), words, strict=False)
        return [
            word for previous, word in with_previous if previous not in flags and not word.startswith(flags)
        ]

    return other_words(old) != other_words(new)


def _rendered_flag_sets(step: Step) -> list[Mapping[str, str | None]]:
    """Return the variables and the cluster options that FLAG_SETS fills."""
    written = step.settings.get("ENV_VARS") or {}
    variables = {name: value for name, value in step.env.items() if value and name not in written}
    return [variables, step.cluster_options]


def _after_script(was: Case, case: Case) -> Iterator[Conclusion]:
    if was.after_script and not case.after_script:
        yield weaker("AFTER_SCRIPT is gone", "AFTER_SCRIPT")
    elif not was.after_script and _OUTPUT_FOLDER.search(case.after_script or ""):
        yield unknown("a new AFTER_SCRIPT can rewrite the values that are judged", "AFTER_SCRIPT")
