"""The order of a job's runs. The script is written from it, and the judge expects its files by it."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ci_gen.plan.case import Case, TestType
from ci_gen.plan.job import Job
from ci_gen.plan.placeholders import names_used
from ci_gen.plan.steps import Step, StepRole


class Action(enum.Enum):
    HARDWARE = "hardware"
    SCRIPT_SETUP = "script_setup"
    CLEAN = "clean"
    SCRIPT = "script"
    COMMAND = "command"
    EXPECT_LOG = "expect_log"
    AFTER_SCRIPT = "after_script"
    REWIND = "rewind"


@dataclass(frozen=True)
class Phase:
    action: Action
    step: Step | None = None
    run_number: int = 1  # 2 for the resumed run
    judged: bool = False  # whether its metrics are the test's
    may_fail: bool = False

    @property
    def folder(self) -> str:
        name = self.step.name if self.step else f"_{self.action.value}"  # no step's name starts so
        return f"{name}+resumed" if self.run_number == 2 else name

    @property
    def name(self) -> str:
        is_helper = self.step and not self.runs_program
        return f"{self.folder}+{self.action.value}" if is_helper else self.folder

    @property
    def runs_program(self) -> bool:
        return self.action in (Action.COMMAND, Action.SCRIPT)

    @property
    def first_task_only(self) -> bool:
        is_own_choice = self.step is not None and self.step.first_task_only
        return is_own_choice or self.action in (Action.CLEAN, Action.EXPECT_LOG, Action.REWIND)

    @property
    def is_gate(self) -> bool:
        return self.step is not None and self.step.role is StepRole.GATE


@dataclass(frozen=True)
class Run:
    """A phase in one repeat, with the files that it leaves under an attempt's output folder."""

    phase: Phase
    repeat: int  # 0 for a phase that comes once, before the repeats

    @property
    def name(self) -> str:
        return f"{self._group}.{self.phase.name}"

    def folder(self, output: Path) -> Path:
        return output / self._group / self.phase.folder

    def log(self, output: Path, task: int) -> Path:
        return output / "logs" / f"{self.name}.{task}.log"

    def exit_code_file(self, output: Path, task: int) -> Path:
        return output / "exit-codes" / f"{self.name}.{task}"

    def started_file(self, output: Path, task: int) -> Path:
        return output / "exit-codes" / f"{self.name}.{task}.started"

    def exceptions_file(self, output: Path, task: int) -> Path:
        """Return the file in which each Python of the run notes an uncaught exception."""
        return output / "exit-codes" / f"{self.name}.{task}.exceptions"

    @property
    def _group(self) -> str:
        return f"repeat-{self.repeat}" if self.repeat else "once"


@dataclass(frozen=True)
class Schedule:
    once: tuple[Phase, ...]
    repeated: tuple[Phase, ...]
    loops: int  # how often the run script goes through `repeated`
    repeats_in_script: int = 1  # how many repeats a recipe's script is asked to make each time
    repeats_expected: int = 1  # how many it must make

    @property
    def n_repeat(self) -> int:
        return self.loops * self.repeats_in_script

    @property
    def runs(self) -> list[Run]:
        repeats = range(1, self.loops + 1)
        return [Run(p, 0) for p in self.once] + [Run(p, n) for n in repeats for p in self.repeated]


def schedule_of(job: Job, case: Case, *, script_setup: bool) -> Schedule:
    is_release = case.kind is TestType.RELEASE
    n_repeat = 1 if is_release else job.n_repeat
    once = [Phase(Action.HARDWARE)] if job.gpus else []
    # A release test goes on from the checkpoints that others must not see again.
    repeated = [] if is_release else [Phase(Action.CLEAN)]
    if script_setup and job.recipe.script_setup:
        once.append(Phase(Action.SCRIPT_SETUP))
    for step in case.steps if case.model_config else ():
        if step is not case.judged_step:
            (repeated if step.role is StepRole.RUN else once).extend(
                _with_helpers(Phase(Action.COMMAND, step))
            )
    if job.recipe.script is None:
        return Schedule(tuple(once), (*repeated, *_judged_phases(case)), n_repeat)
    may_fail = case.expected_failure is not None
    repeated += _with_helpers(Phase(Action.SCRIPT, case.judged_step, judged=True, may_fail=may_fail))
    if "n_repeat" not in names_used(job.recipe.script):
        return Schedule(tuple(once), tuple(repeated), n_repeat)
    return Schedule(
        tuple(once), tuple(repeated), 1, n_repeat, 1 if is_release else case.own_repeats or n_repeat
    )


def _judged_phases(case: Case) -> Iterator[Phase]:
    step, may_fail = case.judged_step, case.expected_failure is not None
    for number in (1, 2) if case.kind.resumes else (1,):
        if number == 2:
            yield Phase(Action.REWIND, step, run_number=2)
        yield from _with_helpers(Phase(Action.COMMAND, step, number, judged=True, may_fail=may_fail))
        if case.after_script:
            yield Phase(Action.AFTER_SCRIPT, step, number)


def _with_helpers(command: Phase) -> Iterator[Phase]:
    yield command
    if command.step and command.step.expect_log:
        yield Phase(Action.EXPECT_LOG, command.step, command.run_number)
