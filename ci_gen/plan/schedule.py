"""The order of a job's runs. The run script is written from it, and the judge finds their files by it."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from pathlib import Path

from ci_gen.plan.case import Case, TestType
from ci_gen.plan.job import Job
from ci_gen.plan.placeholders import placeholder_names
from ci_gen.plan.steps import Step, StepRole


class Action(enum.Enum):
    """What a phase does."""

    HARDWARE = "hardware"  # record the node's GPUs, and check that they are the right kind
    SCRIPT_SETUP = "script_setup"  # run the recipe's script_setup
    CLEAN = "clean"  # remove the checkpoints that an earlier repeat left
    SCRIPT = "script"  # run the recipe's script
    COMMAND = "command"  # run the recipe's command, or a step's own
    EXPECT_LOG = "expect_log"  # look for EXPECT_LOG in the log of the command before it
    AFTER_SCRIPT = "after_script"  # run AFTER_SCRIPT
    REWIND = "rewind"  # prepare the checkpoint that the resumed run starts from


@dataclass(frozen=True)
class Phase:
    """One action in a job's schedule, with the step that it belongs to."""

    action: Action
    step: Step | None = None
    run_number: int = 1  # 2 for the resumed run
    judged: bool = False  # whether its metrics are the test's
    may_fail: bool = False

    @property
    def folder(self) -> str:
        """The name of its output folder, which all phases of one run of a step share."""
        # No step's name starts with an underscore.
        name = self.step.name if self.step else f"_{self.action.value}"
        if self.run_number == 2:
            return f"{name}+resumed"
        return name

    @property
    def name(self) -> str:
        """A name that no other phase of the repeat has."""
        if self.step and not self.runs_program:
            return f"{self.folder}+{self.action.value}"
        return self.folder

    @property
    def runs_program(self) -> bool:
        """Whether it runs a command or the script, as opposed to preparing or checking one."""
        return self.action in (Action.COMMAND, Action.SCRIPT)

    @property
    def first_task_only(self) -> bool:
        """Whether only the job's first task runs it."""
        if self.action in (Action.CLEAN, Action.EXPECT_LOG, Action.REWIND):
            return True
        return self.step is not None and self.step.first_task_only

    @property
    def is_gate(self) -> bool:
        """Whether it belongs to a step with `ROLE: gate`."""
        return self.step is not None and self.step.role is StepRole.GATE


@dataclass(frozen=True)
class Run:
    """A phase in one repeat, with the files that it leaves under an attempt's output folder."""

    phase: Phase
    repeat: int  # 0 for a phase that comes once, before the repeats

    @property
    def name(self) -> str:
        """A name that no other run of the attempt has."""
        return f"{self._repeat_name}.{self.phase.name}"

    def folder(self, output: Path) -> Path:
        """Return the folder that it writes its metrics and other files to."""
        return output / self._repeat_name / self.phase.folder

    def log(self, output: Path, task: int) -> Path:
        """Return the task's log."""
        return output / "logs" / f"{self.name}.{task}.log"

    def exit_code_file(self, output: Path, task: int) -> Path:
        """Return the file that gets the task's exit code when it ends."""
        return output / "exit-codes" / f"{self.name}.{task}"

    def started_file(self, output: Path, task: int) -> Path:
        """Return the file that shows that the task has started."""
        return output / "exit-codes" / f"{self.name}.{task}.started"

    def other_code_file(self, output: Path, task: int) -> Path:
        """Return the file that marks a run which was stopped because it lacked the code under test."""
        return output / "exit-codes" / f"{self.name}.{task}.other-code"

    def exceptions_file(self, output: Path, task: int) -> Path:
        """Return the file in which each Python of the run notes an uncaught exception."""
        return output / "exit-codes" / f"{self.name}.{task}.exceptions"

    @property
    def _repeat_name(self) -> str:
        if self.repeat == 0:
            return "once"
        return f"repeat-{self.repeat}"


@dataclass(frozen=True)
class Schedule:
    """A job's phases: those that come once at the start, and those that are repeated."""

    once: tuple[Phase, ...]
    repeated: tuple[Phase, ...]
    loops: int  # how often the run script goes through `repeated`
    repeats_in_script: int = 1  # how many repeats a recipe's script is asked to make each time
    repeats_expected: int = 1  # how many it must make

    @property
    def n_repeat(self) -> int:
        """The number of repeats in all, whether the run script or the recipe's script makes them."""
        return self.loops * self.repeats_in_script

    @property
    def runs(self) -> list[Run]:
        """Every run of the job, in order."""
        runs = [Run(phase, 0) for phase in self.once]
        for repeat in range(1, self.loops + 1):
            runs += [Run(phase, repeat) for phase in self.repeated]
        return runs


def schedule_of(job: Job, case: Case, *, script_setup: bool) -> Schedule:
    """Return the job's schedule. `script_setup` says whether the recipe's script_setup is to run."""
    is_release = case.kind is TestType.RELEASE
    n_repeat = 1 if is_release else job.n_repeat

    once = []
    if job.gpus:
        once.append(Phase(Action.HARDWARE))
    if script_setup and job.recipe.script_setup:
        once.append(Phase(Action.SCRIPT_SETUP))
    repeated = []
    if not is_release:  # A release test goes on from its checkpoints, which other tests must not see again.
        repeated.append(Phase(Action.CLEAN))

    for step in case.steps[:-1]:  # The last is the judged step, which is added below.
        phases = _with_log_check(Phase(Action.COMMAND, step))
        if step.role is StepRole.RUN:
            repeated += phases
        else:
            once += phases

    if job.recipe.script is None:
        repeated += _judged_command_phases(case)
        return Schedule(tuple(once), tuple(repeated), loops=n_repeat)

    may_fail = case.expected_failure is not None
    repeated += _with_log_check(Phase(Action.SCRIPT, case.judged_step, judged=True, may_fail=may_fail))
    if "n_repeat" not in placeholder_names(job.recipe.script):
        return Schedule(tuple(once), tuple(repeated), loops=n_repeat)

    # The script makes the repeats itself, and its model config may override their number.
    repeats_expected = n_repeat
    if case.own_repeats and not is_release:
        repeats_expected = case.own_repeats
    return Schedule(
        tuple(once), tuple(repeated), loops=1, repeats_in_script=n_repeat, repeats_expected=repeats_expected
    )


def _judged_command_phases(case: Case) -> list[Phase]:
    """Return the phases of the trainer's run, and in a resume test also of the rewind and the second run."""
    phases = _trainer_run_phases(case, run_number=1)
    if case.kind.resumes:
        phases.append(Phase(Action.REWIND, case.judged_step, run_number=2))
        phases += _trainer_run_phases(case, run_number=2)
    return phases


def _trainer_run_phases(case: Case, run_number: int) -> list[Phase]:
    """Return the phase that starts the trainer, and those that check it afterwards."""
    step = case.judged_step
    may_fail = case.expected_failure is not None
    phases = _with_log_check(Phase(Action.COMMAND, step, run_number, judged=True, may_fail=may_fail))
    if case.after_script:
        phases.append(Phase(Action.AFTER_SCRIPT, step, run_number))
    return phases


def _with_log_check(command: Phase) -> list[Phase]:
    """Return the phase, followed by a check of its log if its step has EXPECT_LOG."""
    if command.step and command.step.expect_log:
        return [command, Phase(Action.EXPECT_LOG, command.step, command.run_number)]
    return [command]
