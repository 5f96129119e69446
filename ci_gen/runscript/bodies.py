"""The bash of each phase."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from ci_gen.metrics.places import reads_logs
from ci_gen.plan.case import TestType
from ci_gen.plan.schedule import Action, Phase
from ci_gen.plan.shell_syntax import after_background, places_arguments
from ci_gen.plan.spec import JobSpec
from ci_gen.plan.steps import Step, StepRole
from ci_gen.runscript.shell import fill_script, word

_FOLDERS = {"assets_dir": "ci_gen_assets", "artifacts_dir": "ci_gen_artifacts"}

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


def body(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Lines of a function. A user's own bash is not indented, since that would break its here-documents."""
    action, step, case = phase.action, phase.step, spec.case
    if action is Action.HARDWARE:
        yield from _hardware(spec)
    elif action is Action.CLEAN:
        yield '  rm -rf "$ci_gen_scratch/' + (
            '$ci_gen_group"' if spec.options.record_checkpoints else 'repeat-"*'
        )
    elif step is None or action is Action.SCRIPT:
        yield from _recipe_script(spec, phase)
    elif action is Action.EXPECT_LOG:
        for text in map(shlex.quote, step.expect_log):
            logs = f'"$ci_gen_output/logs/$ci_gen_group.{phase.folder}".*.log'
            yield f'  grep -qF -- {text} {logs} || ci_gen_fail "the log lacks:" {text}'
    elif action is Action.REWIND:
        yield from _surroundings(spec, phase, step)
        if not _loads_frozen(spec, phase):
            yield (
                case.rewind_script or f'  ci_gen_rewind "$ci_gen_output/$ci_gen_group/{step.name}"'
            ).rstrip()
    elif action is Action.AFTER_SCRIPT:
        yield from _surroundings(spec, phase, step)
        yield f'  export LOG_FILE="$ci_gen_output/logs/$ci_gen_group.{phase.folder}.$CI_GEN_TASK.log"'
        yield f'  read -r EXIT_CODE <"$ci_gen_output/exit-codes/$ci_gen_group.{phase.folder}.$CI_GEN_TASK"'
        yield (case.after_script or "").rstrip()
    else:
        yield from _surroundings(spec, phase, step)
        yield from _command(spec, phase, step)


def keep_metrics(spec: JobSpec, phase: Phase) -> Iterator[str]:
    """Yield the lines that save a run's metric files, if it wrote them beside its checkpoints."""
    source = spec.case.checks.wanted
    if reads_logs(source) or (spec.case.after_script and not source.path):  # that script may fetch them
        yield "  :"
        return
    glob, output = shlex.quote(source.path or ""), f'"$ci_gen_output/$ci_gen_group/{phase.folder}"'
    yield "  ((CI_GEN_TASK == 0 || !ci_gen_shared)) || return 0"
    yield f'  ci_gen_keep_metrics {output} "$ci_gen_scratch/$ci_gen_group/{phase.folder}/save" {glob}'
    if phase.run_number == 2 and phase.step:
        first = f"$ci_gen_group/{phase.step.name}"
        yield f'  ci_gen_keep_metrics {output} "$ci_gen_scratch/{first}/save" {glob} "$ci_gen_output/{first}"'


def _hardware(spec: JobSpec) -> Iterator[str]:
    yield _RECORD_HARDWARE
    accelerator = spec.job.platform.accelerator
    if spec.cluster.common.check_hardware and accelerator and accelerator.smi_name:
        yield f"  local wanted={shlex.quote(accelerator.smi_name)}"
        yield _CHECK_HARDWARE


def _recipe_script(spec: JobSpec, phase: Phase) -> Iterator[str]:
    recipe = spec.job.recipe
    yield from _folder_variables(phase)
    yield '  mkdir -p "$ci_gen_assets" "$ci_gen_artifacts"'
    if spec.has_scratch_home:
        yield '  export HOME="$ci_gen_scratch/home" && mkdir -p "$HOME"'
    yield "  ci_gen_starting"
    script = recipe.script if phase.action is Action.SCRIPT else recipe.script_setup
    text = _filled(spec, script or "")
    yield _awaited(text) if phase.action is Action.SCRIPT else text


def _awaited(command: str) -> str:
    """The shell's own `wait` returns 0, however what it waits for has ended."""
    if after_background(command) is None:
        return command
    return f'  wait() {{ ci_gen_wait "$@"; }}\n{command}\n  wait'


def _folder_variables(phase: Phase) -> Iterator[str]:
    yield f'  export ci_gen_assets="$ci_gen_output/$ci_gen_group/{phase.folder}"'
    yield f'  export ci_gen_artifacts="$ci_gen_scratch/$ci_gen_group/{phase.folder}"'


def _filled(spec: JobSpec, template: str) -> str:
    is_one_at_a_time = spec.is_isolated or spec.case.kind is TestType.RELEASE
    repeats = 1 if is_one_at_a_time else spec.job.n_repeat
    return fill_script(template, spec.job.placeholders() | {"n_repeat": str(repeats)}, _FOLDERS).rstrip()


def _surroundings(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    """The folders and variables of a run, which its rewind and its AFTER_SCRIPT share."""
    case = spec.case
    yield f'  ci_gen_paths "$ci_gen_group/{phase.folder}"'
    if spec.uses_wandb:
        folder = f"$ci_gen_scratch/$ci_gen_group/{phase.folder}/wandb"
        yield f'  export WANDB_SAVE_PATH="${{WANDB_SAVE_PATH:-{folder}}}"'
    yield f"  export RUN_NUMBER={phase.run_number}"
    if step is case.judged_step and case.kind is TestType.RELEASE:
        yield "  CHECKPOINT_LOAD_PATH=$CHECKPOINT_SAVE_PATH"
    elif _loads_frozen(spec, phase):
        yield f"  CHECKPOINT_LOAD_PATH={word(case.frozen_checkpoint or '')}"
        yield '  [[ -d $CHECKPOINT_LOAD_PATH ]] || ci_gen_fail "no checkpoint is in $CHECKPOINT_LOAD_PATH"'
    elif phase.run_number == 2:
        yield f'  CHECKPOINT_LOAD_PATH="$ci_gen_scratch/$ci_gen_group/{step.name}/save"'
    if "TRAIN_STEPS" in case.settings:
        yield f"  TRAIN_STEPS={case.train_steps}"
    if case.kind.resumes:
        yield f"  export RESUME_STEP={case.resume_step}"
    if phase.run_number == 2 and phase.action is not Action.REWIND:
        yield '  RESUME_CHECKPOINT=$(ci_gen_checkpoint "$CHECKPOINT_LOAD_PATH")'
        yield "  export RESUME_CHECKPOINT=${RESUME_CHECKPOINT:-$CHECKPOINT_LOAD_PATH}"
    for name, value in step.env.items():
        yield f"  unset {name}" if value is None else f"  export {name}={word(value)}"


def _loads_frozen(spec: JobSpec, phase: Phase) -> bool:
    if phase.step is not spec.case.judged_step:
        return False
    # Recording is how the stored checkpoint of a frozen-resume test comes to be.
    is_resume = spec.case.kind is TestType.FROZEN_RESUME and not spec.options.record_checkpoints
    return spec.case.kind is TestType.FROZEN_START or (is_resume and phase.run_number == 2)


def _command(spec: JobSpec, phase: Phase, step: Step) -> Iterator[str]:
    template = spec.job.recipe.command or ""
    if step.command is None and spec.case.before_script:
        yield spec.case.before_script.rstrip()
        yield '  (($? == 0)) || ci_gen_fail "BEFORE_SCRIPT failed"'
    if step.command is None and any(f"{{{name}}}" in template for name in _FOLDERS):
        yield from _folder_variables(phase)
    command = step.command.rstrip() if step.command else _filled(spec, template)
    arguments = step.arguments if phase.run_number == 1 else step.second_arguments
    yield "  set --" + "".join((" \\\n    " if _starts_line(a) else " ") + word(a) for a in arguments)
    if arguments and not places_arguments(command):
        command += ' "$@"'
    if step.role is StepRole.RUN:
        command = _awaited(command)
    yield "  ci_gen_starting"
    if step.first_task_wrapper:
        yield "  export -f ci_gen_wait"
        yield "  local ci_gen_wrapper=()"
        yield f"  ((CI_GEN_TASK)) || ci_gen_wrapper=({step.first_task_wrapper.strip()})"
        yield f'  "${{ci_gen_wrapper[@]}}" bash -e -o pipefail -c {shlex.quote(command)} bash "$@"'
    else:
        yield command


def _starts_line(argument: str) -> bool:
    return argument.startswith("--") or "=" in argument
