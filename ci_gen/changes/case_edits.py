"""Compares what two versions of a test case run: their steps, arguments, variables and scripts.

A "step" here is one of a model config's STEPS, except where the text speaks of training steps.
The patterns, such as `ENV_VARS/N_REPEAT`, name the keys whose edits a conclusion accounts for.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ci_gen.changes import harmless
from ci_gen.changes.edits import Edit, find_edits, is_reordered, only_in_first
from ci_gen.changes.findings import Conclusion, Effect, ReviewFinding, classify, not_weaker, unknown, weaker
from ci_gen.changes.revisions import JobVersion
from ci_gen.changes.shell_text import normalized_lines
from ci_gen.changes.verdict_edits import verdict_conclusions
from ci_gen.plan.case import Case, TestType
from ci_gen.plan.extends import is_removal, section
from ci_gen.plan.steps import Step

_SCRIPT_KEYS = ("BEFORE_SCRIPT", "AFTER_SCRIPT", "REWIND_SCRIPT")
_ARGUMENT_KEYS = ("MODEL_ARGS*", "RESUME_ARGS", "FLAG_SETS", "ARGS_STYLE", "COMMAND")
_TRAIN_STEPS_KEYS = ("TRAIN_STEPS", "MODEL_ARGS*/--train-iters", "MODEL_ARGS*/--exit-interval")
_RESUME_KEYS = ("TEST_TYPE", "RESUME_*", "MODEL_ARGS_2", "CHECKPOINT_PATTERN")
# For a type of test, the type that does the same and then also resumes.
_RESUMING_VARIANT = {
    TestType.REGULAR: TestType.CKPT_RESUME,
    TestType.FROZEN_START: TestType.FROZEN_RESUME,
}
_OUTPUT_FOLDER_VARIABLE = re.compile(r"OUTPUT_PATH|TENSORBOARD_PATH")


def case_findings(old: JobVersion, new: JobVersion) -> Iterator[ReviewFinding]:
    """Yield a finding for each change to a job's test case."""
    job_id = new.job.id
    old_case = old.case
    new_case = new.case
    if old_case is None:
        if new_case is not None:
            text = "its model config was missing or invalid, so the new one is compared with nothing"
            yield ReviewFinding(job_id, text, Effect.UNKNOWN)
        return
    if new_case is None:
        yield ReviewFinding(job_id, "its model config is now missing or invalid", Effect.UNKNOWN)
        return

    edits = [
        *_step_edits(old_case, new_case),
        *find_edits(_settings_outside_steps(old, old_case), _settings_outside_steps(new, new_case)),
        *_inherited_checks_edits(old, new),
    ]
    conclusions = [
        *verdict_conclusions(old, new, old_case, new_case, edits),
        *_compare_resuming(old_case, new_case),
        *_compare_train_steps(old_case, new_case, edits),
        *_compare_resume_step(old_case, new_case),
        *_compare_runner_repeats(old_case, new_case),
        *_compare_step_lists(old_case, new_case),
        *_compare_expected_log(old_case, new_case),
        *_compare_order(old_case, new_case, edits),
        *_compare_after_script(old_case, new_case),
    ]
    yield from classify(job_id, edits, conclusions, harmless.MODEL_CONFIG)


def _paired_steps(old: Case, new: Case) -> list[tuple[Step, Step]]:
    """Pair each old step with the new one of the same name. A renamed judged step is paired too."""
    old_steps = {step.name: step for step in old.steps}
    pairs = []
    paired_names = set()
    for step in new.steps:
        if step.name in old_steps:
            pairs.append((old_steps[step.name], step))
            paired_names.add(step.name)
    if old.judged_step.name not in paired_names and new.judged_step.name not in paired_names:
        pairs.append((old.judged_step, new.judged_step))
    return pairs


def _step_edits(old: Case, new: Case) -> Iterator[Edit]:
    """Yield the edits to each step's settings. An edit that all steps share is yielded once."""
    edits_by_step = {}
    for old_step, new_step in _paired_steps(old, new):
        edits_by_step[new_step.name] = list(find_edits(_step_settings(old_step), _step_settings(new_step)))

    first_edits, *other_edit_lists = edits_by_step.values()  # There is always at least one pair.
    shared_edits = []
    for edit in first_edits:
        if all(edit in edits for edits in other_edit_lists):
            shared_edits.append(edit)
    yield from shared_edits

    for name, edits in edits_by_step.items():
        for edit in edits:
            if edit not in shared_edits:
                yield replace(edit, owner=f"step {name}")


def _step_settings(step: Step) -> dict[str, Any]:
    """Return a step's settings in a form for comparing, in which scripts have no comments or layout."""
    settings = {key: value for key, value in step.settings.items() if value is not None}
    for key in _SCRIPT_KEYS:
        lines = normalized_lines(settings.pop(key, None))
        if lines:
            settings[key] = lines
    unset_variables = {name: "(unset)" for name, value in step.env.items() if value is None}
    settings["ENV_VARS"] = {**settings.get("ENV_VARS", {}), **unset_variables}
    return settings


def _settings_outside_steps(version: JobVersion, case: Case) -> dict[str, Any]:
    """Return what the steps' settings lack: lightweight mode, and the flags that a resumed run drops."""
    if case.model_config is None:
        return {}
    written = case.model_config.settings(version.job.facts())
    resume_arguments = section(written, "RESUME_ARGS")
    dropped_flags = {flag: "(removed)" for flag, value in resume_arguments.items() if is_removal(value)}
    return {"LIGHTWEIGHT": section(written, "LIGHTWEIGHT"), "RESUME_ARGS": dropped_flags}


def _inherited_checks_edits(old: JobVersion, new: JobVersion) -> Iterator[Edit]:
    """Yield the edits to the CHECKS that the test case inherits from ci-gen.yaml and from its recipe."""
    old_config = old.revision.project.config
    new_config = new.revision.project.config
    for edit in find_edits(old_config.checks, new_config.checks, ("CHECKS",)):
        yield replace(edit, owner="project")
    for edit in find_edits(old.job.recipe.checks, new.job.recipe.checks, ("CHECKS",)):
        yield replace(edit, owner="recipe")


def _compare_resuming(old: Case, new: Case) -> Iterator[Conclusion]:
    """Conclude that a test is weaker if it stops resuming, and not weaker if it only starts to."""
    if old.kind.resumes and not new.kind.resumes:
        text = f"no longer resumes: TEST_TYPE {old.kind.value} -> {new.kind.value}"
        yield weaker(text, *_RESUME_KEYS, "REWIND_SCRIPT")
    elif _RESUMING_VARIANT.get(old.kind) is new.kind:
        yield not_weaker(*_RESUME_KEYS)


def _compare_train_steps(old: Case, new: Case, edits: Sequence[Edit]) -> Iterator[Conclusion]:
    """Conclude that a test is weaker if it trains for fewer steps, and not weaker if for more."""
    old_steps = old.train_steps
    new_steps = new.train_steps
    if not old_steps:
        return

    # Only an edit from exactly the old count to exactly the new one is explained by the change in length.
    length_edits = []
    for edit in edits:
        had_old_count = edit.before in (None, str(old_steps))
        has_new_count = edit.after in (None, str(new_steps))
        if edit.is_under(*_TRAIN_STEPS_KEYS) and had_old_count and has_new_count:
            length_edits.append(edit)

    if not new_steps:
        yield unknown(f"steps {old_steps} -> not stated", *length_edits)
    elif new_steps < old_steps:
        yield weaker(f"steps {old_steps} -> {new_steps}", *length_edits)
    elif new_steps > old_steps:
        # An argument that is added or removed may change more than the length.
        value_edits = [edit for edit in length_edits if edit.before and edit.after]
        yield not_weaker("TRAIN_STEPS", *value_edits)


def _compare_resume_step(old: Case, new: Case) -> Iterator[Conclusion]:
    """Conclude that a resume test is weaker if it resumes later and then trains for fewer steps."""
    if not old.kind.resumes or not new.kind.resumes:
        return
    resumes_later = (new.resume_step or 0) > (old.resume_step or 0)
    old_steps = _train_steps_after_resuming(old)
    new_steps = _train_steps_after_resuming(new)
    if resumes_later and new_steps < old_steps:
        yield weaker(f"steps after resuming {old_steps} -> {new_steps}", "RESUME_STEP")


def _train_steps_after_resuming(case: Case) -> int:
    return (case.train_steps or 0) - (case.resume_step or 0)


def _compare_runner_repeats(old: Case, new: Case) -> Iterator[Conclusion]:
    """Conclude that a test is weaker if Megatron-LM's runner makes fewer repeats of it."""
    if not old.own_repeats or not new.own_repeats:
        return
    if new.own_repeats < old.own_repeats:
        yield weaker(f"N_REPEAT {old.own_repeats} -> {new.own_repeats}", "ENV_VARS/N_REPEAT")
    else:
        yield not_weaker("ENV_VARS/N_REPEAT")


def _compare_step_lists(old: Case, new: Case) -> Iterator[Conclusion]:
    """Yield a conclusion for each step that is removed or added, and one if the steps are reordered."""
    pairs = _paired_steps(old, new)
    paired_old_names = [old_step.name for old_step, _ in pairs]  # in the order in which they now run
    paired_new_names = [new_step.name for _, new_step in pairs]
    old_names = [step.name for step in old.steps]
    new_names = [step.name for step in new.steps]

    for name in old_names:
        if name not in paired_old_names:
            yield weaker(f"the step '{name}' is gone")
    for name in new_names:
        if name not in paired_new_names:
            yield unknown(f"has a new step '{name}'")
    if is_reordered(old_names, paired_old_names):
        yield unknown(f"its steps run in another order: {', '.join(new_names)}")


def _compare_expected_log(old: Case, new: Case) -> Iterator[Conclusion]:
    """Conclude that a test is weaker if a step's EXPECT_LOG loses an entry, and otherwise not weaker."""
    yield not_weaker("EXPECT_LOG")
    for old_step, new_step in _paired_steps(old, new):
        lost = only_in_first(old_step.expect_log, new_step.expect_log)
        if lost:
            yield weaker(f"no longer expects in its log: {lost}", "EXPECT_LOG")


def _compare_order(old: Case, new: Case, edits: Sequence[Edit]) -> Iterator[Conclusion]:
    """Find what changes a command while every setting reads the same, as when two flags swap places."""
    for edit in edits:
        if edit.is_under(*_ARGUMENT_KEYS) and not edit.is_under(*_TRAIN_STEPS_KEYS, *_RESUME_KEYS):
            return  # This edit will be listed, so the reviewer knows that the arguments changed.

    both_resume = old.kind.resumes and new.kind.resumes
    resuming_is_edited = any(edit.is_under(*_RESUME_KEYS) for edit in edits)
    compare_second_run = both_resume and not resuming_is_edited
    # Edits to the number of training steps are judged elsewhere.
    ignored_flags = tuple(edit.key[-1] for edit in edits if edit.is_under(*_TRAIN_STEPS_KEYS))

    for old_step, new_step in _paired_steps(old, new):
        first_run_differs = _arguments_differ(old_step.arguments, new_step.arguments, ignored_flags)
        second_run_differs = compare_second_run and _arguments_differ(
            old_step.resumed_run_arguments, new_step.resumed_run_arguments, ignored_flags
        )
        flag_sets_differ = _rendered_flag_sets(old_step) != _rendered_flag_sets(new_step)
        if first_run_differs or second_run_differs or flag_sets_differ:
            yield unknown("its arguments are in another order, or are written in another way")

        # The order of variables matters only if one can refer to another.
        refers_to_variables = any(value and "$" in value for value in new_step.env.values())
        if refers_to_variables and is_reordered(list(old_step.env), list(new_step.env)):
            yield unknown("its variables are set in another order")


def _arguments_differ(old: Sequence[str], new: Sequence[str], ignored_flags: tuple[str, ...]) -> bool:
    """Return whether two command lines differ in more than the ignored flags and their values."""
    return _without_flags(old, ignored_flags) != _without_flags(new, ignored_flags)


def _without_flags(arguments: Sequence[str], flags: tuple[str, ...]) -> list[str]:
    """Return the arguments without these flags, written as `--flag value` or as `--flag=value`."""
    kept = []
    previous = ""
    for argument in arguments:
        if previous not in flags and not argument.startswith(flags):
            kept.append(argument)
        previous = argument
    return kept


def _rendered_flag_sets(step: Step) -> list[Mapping[str, str | None]]:
    """Return the variables and the cluster options that FLAG_SETS fills."""
    written_variables = step.settings.get("ENV_VARS") or {}
    filled_variables = {}
    for name, value in step.env.items():
        if value and name not in written_variables:
            filled_variables[name] = value
    return [filled_variables, step.cluster_options]


def _compare_after_script(old: Case, new: Case) -> Iterator[Conclusion]:
    """Yield a conclusion if AFTER_SCRIPT is removed, or if a new one uses the run's output folder."""
    if old.after_script and not new.after_script:
        yield weaker("AFTER_SCRIPT is gone", "AFTER_SCRIPT")
    elif new.after_script and not old.after_script and _OUTPUT_FOLDER_VARIABLE.search(new.after_script):
        yield unknown("a new AFTER_SCRIPT can rewrite the values that are judged", "AFTER_SCRIPT")
