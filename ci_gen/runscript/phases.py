"""Writes the body of the bash function for each phase of a job, such as a step's run or a rewind.

The functions here yield lines of bash. A user's own bash is not indented, since that would break its
here-documents. `$ci_gen_group` is "once" or "repeat-N", and library.sh describes the other variables.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator

from ci_gen.metrics.places import reads_logs
from ci_gen.plan.case import TestType
from ci_gen.plan.schedule import Action, Phase
from ci_gen.plan.shell_syntax import places_arguments, text_after_background
from ci_gen.plan.spec import JobSpec
from ci_gen.plan.steps import Step, StepRole
from ci_gen.runscript.quoting import fill_script, quote_word

# A recipe's placeholders for folders, and the variable that holds each.
_FOLDER_VARIABLES = {"assets_dir": "ci_gen_assets", "artifacts_dir": "ci_gen_artifacts"}

_RECORD_HARDWARE = """\
  local names
  names=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null) || names=
  [[ -z $names ]] || while read -r name; do echo "ci-gen: found GPU $name"; done <<<"$names"
  local driver
  read -r driver <<<"$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null)"
  [[ ! $driver =~ ^[0-9.]+$ ]] || echo "ci-gen: found driver $driver"
  # Before the trainer starts, any memory in use is another process's.
  local used total query=(--query-gpu=memory.used,memory.total --format=csv,noheader,nounits)
  [[ -z ${CUDA_VISIBLE_DEVICES-} ]] || query+=("--id=$CUDA_VISIBLE_DEVICES")
  while IFS=', ' read -r used total; do
    if [[ $used$total =~ ^[0-9]+$ ]] && ((used * 20 > total)); then
      echo "ci-gen: found memory in use: $used of $total MiB"
    fi
  done <<<"$(nvidia-smi "${query[@]}" 2>/dev/null)"\
"""
_CHECK_HARDWARE = """\
  [[ $names ]] || ci_gen_fail "expected $wanted GPUs, but nvidia-smi named none"
  local count=0
  while read -r name; do
    [[ " ${name//[^A-Za-z0-9]/ } " == *" $wanted "* ]] || ci_gen_fail "expected $wanted GPUs, but found $name"
    count=$((count + 1))
  done <<<"$names"
  ((count >= GPUS_PER_NODE)) || ci_gen_fail "expected $GPUS_PER_NODE GPUs, but found $count"
  # A slice of a GPU bears the name of the whole one. It is listed below its GPU.
  local line last=
  while read -r line; do
    if [[ $line == MIG* && $last == GPU* ]]; then count=$((count - 1)); fi
    last=$line
  done <<<"$(nvidia-smi -L 2>/dev/null)"
  [[ $CUDA_VISIBLE_DEVICES != *MIG-* ]] && ((count >= GPUS_PER_NODE)) ||
    ci_gen_fail "expected whole $wanted GPUs, but found MIG slices"\
"""


def phase_body(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Yield the lines of the phase's function."""
    action = phase.action
    step = phase.step
    if action is Action.HARDWARE:
        yield from _check_hardware(spec)
    elif action is Action.CLEAN:
        yield _remove_checkpoints(spec)
    elif step is None or action is Action.SCRIPT:
        yield from _run_recipe_script(spec, phase)
    elif action is Action.EXPECT_LOG:
        yield from _check_log(phase, step)
    elif action is Action.REWIND:
        yield from _rewind(spec, phase, step)
    elif action is Action.AFTER_SCRIPT:
        yield from _run_after_script(spec, phase, step)
    else:
        yield from _set_up_run(spec, phase, step)
        yield from _run_command(spec, phase, step)


def keep_metrics_body(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Yield the lines that save a run's metric files, if it wrote them beside its checkpoints."""
    source = spec.case.checks.wanted
    after_script_may_fetch_them = spec.case.after_script and not source.path
    if reads_logs(source) or after_script_may_fetch_them:
        yield "  :"
        return
    glob = shlex.quote(source.path or "")
    output = f'"$ci_gen_output/$ci_gen_group/{phase.folder}"'
    yield "  ((CI_GEN_TASK == 0 || !ci_gen_shared)) || return 0"
    yield f'  ci_gen_keep_metrics {output} "$ci_gen_scratch/$ci_gen_group/{phase.folder}/save" {glob}'
    if phase.run_number == 2 and phase.step:
        # A resumed run may go on writing beside the first run's checkpoints.
        first = f"$ci_gen_group/{phase.step.name}"
        yield f'  ci_gen_keep_metrics {output} "$ci_gen_scratch/{first}/save" {glob} "$ci_gen_output/{first}"'


def _check_hardware(spec: JobSpec) -> Iterator[str]:
    """Yield the lines that log the node's GPUs and, if the cluster asks for it, fail on the wrong ones."""
    yield _RECORD_HARDWARE
    accelerator = spec.job.platform.accelerator
    if spec.cluster.common.check_hardware and accelerator and accelerator.smi_name:
        yield f"  local wanted={shlex.quote(accelerator.smi_name)}"
        yield _CHECK_HARDWARE


def _remove_checkpoints(spec: JobSpec) -> str:
    """Return the line that clears the scratch folders of all repeats, or while recording only this one's."""
    if spec.options.record_checkpoints:
        return '  rm -rf "$ci_gen_scratch/$ci_gen_group"'
    return '  rm -rf "$ci_gen_scratch/repeat-"*'


def _starting(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Yield the lines that come just before a phase's own program."""
    # A set-up step may still put the code in place, so only the judged run checks it, and only at first.
    if spec.expected_in_image and phase.judged and phase.run_number == 1:
        yield "  ((REPEAT > 1)) || ci_gen_check_image_code"
    yield "  ci_gen_starting"


def _run_recipe_script(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Yield the lines that run a recipe's `script` or its `script_setup`."""
    recipe = spec.job.recipe
    yield from _export_recipe_folders(phase)
    yield '  mkdir -p "$ci_gen_assets" "$ci_gen_artifacts"'
    if spec.has_scratch_home:
        yield '  export HOME="$ci_gen_scratch/home" && mkdir -p "$HOME"'
    yield from _starting(spec, phase)
    if phase.action is Action.SCRIPT:
        yield _waiting_for_background(_fill_placeholders(spec, recipe.script or ""))
    else:
        yield _fill_placeholders(spec, recipe.script_setup or "")


def _check_log(phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that fail unless each of the step's EXPECT_LOG texts is in some task's log."""
    logs = f'"$ci_gen_output/logs/$ci_gen_group.{phase.folder}".*.log'
    for text in step.expect_log:
        quoted = shlex.quote(text)
        yield f'  grep -qF -- {quoted} {logs} || ci_gen_fail "the log lacks:" {quoted}'


def _rewind(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that make the checkpoint of RESUME_STEP the one from which the second run starts."""
    yield from _set_up_run(spec, phase, step)
    if _loads_frozen_checkpoint(spec, phase):
        return
    if spec.case.rewind_script:
        yield spec.case.rewind_script.rstrip()
    else:
        yield f'  ci_gen_rewind "$ci_gen_output/$ci_gen_group/{step.name}"'


def _run_after_script(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that run AFTER_SCRIPT with the run's variables, its log and its exit code."""
    yield from _set_up_run(spec, phase, step)
    yield f'  export LOG_FILE="$ci_gen_output/logs/$ci_gen_group.{phase.folder}.$CI_GEN_TASK.log"'
    yield f'  read -r EXIT_CODE <"$ci_gen_output/exit-codes/$ci_gen_group.{phase.folder}.$CI_GEN_TASK"'
    yield (spec.case.after_script or "").rstrip()


def _set_up_run(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that set a run's folders and variables, which its rewind and AFTER_SCRIPT get too."""
    case = spec.case
    yield f'  ci_gen_paths "$ci_gen_group/{phase.folder}"'
    if spec.uses_wandb:
        folder = f"$ci_gen_scratch/$ci_gen_group/{phase.folder}/wandb"
        yield f'  export WANDB_SAVE_PATH="${{WANDB_SAVE_PATH:-{folder}}}"'
    yield f"  export RUN_NUMBER={phase.run_number}"
    yield from _set_load_path(spec, phase, step)
    if "TRAIN_STEPS" in case.settings:
        yield f"  TRAIN_STEPS={case.train_steps}"
    if case.kind.resumes:
        yield f"  export RESUME_STEP={case.resume_step}"
    if phase.run_number == 2 and phase.action is not Action.REWIND:
        yield '  RESUME_CHECKPOINT=$(ci_gen_checkpoint "$CHECKPOINT_LOAD_PATH")'
        yield "  export RESUME_CHECKPOINT=${RESUME_CHECKPOINT:-$CHECKPOINT_LOAD_PATH}"
    for name, value in step.env.items():
        if value is None:
            yield f"  unset {name}"
        else:
            yield f"  export {name}={quote_word(value)}"


def _set_load_path(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that point CHECKPOINT_LOAD_PATH at checkpoints, if the run does not start afresh."""
    case = spec.case
    if step is case.judged_step and case.kind is TestType.RELEASE:
        yield "  CHECKPOINT_LOAD_PATH=$CHECKPOINT_SAVE_PATH"
    elif _loads_frozen_checkpoint(spec, phase):
        yield f"  CHECKPOINT_LOAD_PATH={quote_word(case.frozen_checkpoint or '')}"
        yield '  [[ -d $CHECKPOINT_LOAD_PATH ]] || ci_gen_fail "no checkpoint is in $CHECKPOINT_LOAD_PATH"'
    elif phase.run_number == 2:
        yield f'  CHECKPOINT_LOAD_PATH="$ci_gen_scratch/$ci_gen_group/{step.name}/save"'


def _loads_frozen_checkpoint(spec: JobSpec, phase: Phase) -> bool:
    """Return whether the phase starts from the test's stored checkpoint."""
    if phase.step is not spec.case.judged_step:
        return False
    if spec.case.kind is TestType.FROZEN_RESUME:
        # Recording is how the stored checkpoint of such a test comes to be.
        return phase.run_number == 2 and not spec.options.record_checkpoints
    return spec.case.kind is TestType.FROZEN_START


def _run_command(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """Yield the lines that run the step's own command, or else the recipe's, with the step's arguments."""
    template = spec.job.recipe.command or ""
    if step.command is None:
        if spec.case.before_script:
            yield spec.case.before_script.rstrip()
            yield '  (($? == 0)) || ci_gen_fail "BEFORE_SCRIPT failed"'
        if any(f"{{{name}}}" in template for name in _FOLDER_VARIABLES):
            yield from _export_recipe_folders(phase)

    arguments = step.arguments if phase.run_number == 1 else step.resumed_run_arguments
    yield _set_arguments(arguments)

    command = (step.command or _fill_placeholders(spec, template)).rstrip()
    if arguments and not places_arguments(command):
        command += ' "$@"'
    if step.role is StepRole.RUN:
        command = _waiting_for_background(command)

    yield from _starting(spec, phase)
    if step.first_task_wrapper:
        yield "  export -f ci_gen_wait"
        yield "  local ci_gen_wrapper=()"
        yield f"  ((CI_GEN_TASK)) || ci_gen_wrapper=({step.first_task_wrapper.strip()})"
        yield f'  "${{ci_gen_wrapper[@]}}" bash -e -o pipefail -c {shlex.quote(command)} bash "$@"'
    else:
        yield command


def _set_arguments(arguments: Iterable[str]) -> str:
    """Return the command that makes these the function's "$@", with each option on a line of its own."""
    text = "  set --"
    for argument in arguments:
        if argument.startswith("--") or "=" in argument:
            text += " \\\n    "
        else:
            text += " "
        text += quote_word(argument)
    return text


def _waiting_for_background(command: str) -> str:
    """Return the command so that it waits for what it starts in the background, and fails if that does.

    The shell's own `wait` returns 0, however what it waits for has ended.
    """
    if text_after_background(command) is None:
        return command
    return f'  wait() {{ ci_gen_wait "$@"; }}\n{command}\n  wait'


def _export_recipe_folders(phase: Phase) -> Iterator[str]:
    """Yield the lines that set the variables behind {assets_dir} and {artifacts_dir}."""
    yield f'  export ci_gen_assets="$ci_gen_output/$ci_gen_group/{phase.folder}"'
    yield f'  export ci_gen_artifacts="$ci_gen_scratch/$ci_gen_group/{phase.folder}"'


def _fill_placeholders(spec: JobSpec, template: str) -> str:
    """Return a recipe's bash with the job's values in its placeholders."""
    repeats = spec.job.n_repeat
    if spec.is_isolated or spec.case.kind is TestType.RELEASE:
        repeats = 1  # the recipe's script is started for one repeat at a time
    values = spec.job.placeholders() | {"n_repeat": str(repeats)}
    return fill_script(template, values, _FOLDER_VARIABLES).rstrip()
