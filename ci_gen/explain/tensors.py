"""Finds the first tensor that differs between two runs, over all of their ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ci_gen.explain.pairing import differing_pairs
from ci_gen.explain.trace import Program, StateKey, Tensor, TensorPlace, TensorRole, Trace, relative_distance

# A refactoring changes which tensors are seen along the way. So a step differs only if one of these does.
_DECISIVE_ROLES = (
    TensorRole.INITIAL,
    TensorRole.PREDICTION,
    TensorRole.LOSS,
    TensorRole.FINAL_GRADIENT,
    TensorRole.WEIGHT,
)
# The order of the roles within a step.
_STAGES = {
    TensorRole.INITIAL: 0,
    TensorRole.INITIAL_BUFFER: 0,
    TensorRole.FINAL_GRADIENT: 2,
    TensorRole.WEIGHT: 3,
    TensorRole.BUFFER: 4,
}
_STAGE_OF_PASSES = 1  # for all other roles, which belong to the forward and backward passes
_INITIAL_ROLES = {TensorRole.WEIGHT: TensorRole.INITIAL, TensorRole.BUFFER: TensorRole.INITIAL_BUFFER}


@dataclass(frozen=True)
class TensorDifference:
    """A tensor that has other values in the bad run than in the good one."""

    step: int  # in which it was recorded, counted as the good run does
    rank: int
    good: Tensor
    bad: Tensor
    relative_size: float | None = None  # of the difference; None if not finite, or the lengths differ
    new_module: TensorPlace | None = None  # one that only the bad run has, and that computed this tensor
    # The good and the bad value of each state that differed in this step, and so may be the cause.
    states: dict[StateKey, tuple[str, str]] = field(default_factory=dict)
    program: int = 0  # 1 for a resume test's second run

    @property
    def phase(self) -> str:
        """The part of the step that the tensor belongs to, such as "forward"."""
        return self.bad.role.phase

    @property
    def shown_step(self) -> int:
        """The step as a user sees it: 0 for the initial weights, which are recorded in step 1."""
        if self.phase == "init" and self.step == 1:
            return 0
        return self.step

    @property
    def place(self) -> TensorPlace:
        """Where the difference arose. Code between two modules belongs to the one that calls them."""
        if self.new_module:
            return self.new_module
        recorded_at = self.bad.place
        comes_from_caller = self.bad.role in (TensorRole.INPUT, TensorRole.OUTPUT_GRADIENT)
        if comes_from_caller and recorded_at.caller:
            return recorded_at.caller
        return recorded_at

    @property
    def order(self) -> tuple[int, int, int, float]:
        """A key that sorts a cause before its effects, also where those are on another rank."""
        stage = _STAGES.get(self.bad.role, _STAGE_OF_PASSES)
        return self.program, self.step, stage, self.bad.time


def first_difference(good: Sequence[Program], bad: Sequence[Program]) -> TensorDifference | None:
    """Return the first tensor that differs between two jobs, each with one or more runs of the trainer."""
    for index, (good_program, bad_program) in enumerate(zip(good, bad, strict=False)):
        difference = _first_in_program(good_program, bad_program)
        if difference:
            return replace(difference, program=index)
    return None


def first_after_resume(full: Program, resumed: Program, resume_step: int) -> TensorDifference | None:
    """Return the first tensor in which a resumed run differs from the uninterrupted one."""
    shared_ranks = full.keys() & resumed.keys()
    if not shared_ranks:
        return None
    first_rank = min(shared_ranks)
    checkpoint_step = _checkpoint_step(full[first_rank], resumed[first_rank], resume_step)
    after_checkpoint = {rank: _after_step(trace, checkpoint_step) for rank, trace in full.items()}
    difference = _first_in_program(after_checkpoint, resumed)
    if difference is None:
        return None
    return replace(difference, step=difference.step + checkpoint_step)


def _first_in_program(good: Program, bad: Program) -> TensorDifference | None:
    """Return the first difference in one run of the trainer, over the ranks and steps that both have."""
    ranks = sorted(good.keys() & bad.keys())
    steps: set[int] = set()
    for rank in ranks:
        steps |= good[rank].steps.keys() & bad[rank].steps.keys()

    for step in sorted(steps):
        first_of_each_rank = []
        is_decisive = False
        for rank in ranks:
            differences = _differences_in_step(good[rank], bad[rank], step)
            if not differences:
                continue
            first_of_each_rank.append(min(differences, key=lambda difference: difference.order))
            if any(difference.bad.role in _DECISIVE_ROLES for difference in differences):
                is_decisive = True
        if is_decisive:
            first = _earliest(first_of_each_rank)
            return _with_details(first, good[first.rank], bad[first.rank])
    return None


def _differences_in_step(good: Trace, bad: Trace, step: int) -> list[TensorDifference]:
    pairs = differing_pairs(good.steps.get(step, ()), bad.steps.get(step, ()))
    return [TensorDifference(step, bad.rank, before, after) for before, after in pairs]


def _earliest(first_of_each_rank: Sequence[TensorDifference]) -> TensorDifference:
    """Return the earliest of these differences, which are sorted by rank.

    Ranks that do the same work differ at about the same time, so the lowest stands for them all.
    """
    earliest = min(first_of_each_rank, key=lambda difference: difference.order)
    for difference in first_of_each_rank:
        tensor = difference.bad
        if tensor.role is earliest.bad.role and tensor.place.name == earliest.bad.place.name:
            return difference
    return earliest


def _with_details(difference: TensorDifference, good: Trace, bad: Trace) -> TensorDifference:
    """Return the difference with its size and its possible causes, from the traces of its rank."""
    relative_size = None
    if difference.good.size == difference.bad.size:
        relative_size = relative_distance(good.sketch(difference.good), bad.sketch(difference.bad))
    step = difference.step
    states = _changed_states(good.states.get(step, {}), bad.states.get(step, {}))
    new_module = _new_module_behind(difference.bad, good.steps[step], bad.steps[step])
    return replace(difference, relative_size=relative_size, states=states, new_module=new_module)


def _changed_states(
    good: Mapping[StateKey, list[str]], bad: Mapping[StateKey, list[str]]
) -> dict[StateKey, tuple[str, str]]:
    """Return the first good and the first bad value of each state that differs in one step."""
    changed = {}
    for key, bad_values in bad.items():
        if key in good and sorted(good[key]) != sorted(bad_values):
            changed[key] = (good[key][0], bad_values[0])
    # An optimizer that was not restored has no state at all.
    for key in good.keys() - bad.keys():
        kind, _name = key
        if kind == "optimizer":
            changed[key] = (good[key][0], "")
    return changed


def _new_module_behind(
    differing: Tensor, good_step: Sequence[Tensor], bad_step: Sequence[Tensor]
) -> TensorPlace | None:
    """Return the first module that only the bad run has, and whose output is the differing tensor."""
    good_modules = {(tensor.place.name, tensor.place.class_name) for tensor in good_step}
    for tensor in bad_step:
        if tensor.role is not TensorRole.OUTPUT or tensor.hash != differing.hash:
            continue
        is_new = (tensor.place.name, tensor.place.class_name) not in good_modules
        if is_new and tensor.time < differing.time:
            return tensor.place
    return None


def _checkpoint_step(full: Trace, resumed: Trace, resume_step: int) -> int:
    """Return the step of the full run that ended with the weights which the resumed run loaded.

    That need not be `resume_step`, since a test's RESUME_STEP may count epochs. It is the fallback.
    """
    loaded_weights = _hashes_of(resumed.steps[1], TensorRole.INITIAL)
    for step in sorted(full.steps):
        if step >= resume_step and _hashes_of(full.steps[step], TensorRole.WEIGHT) == loaded_weights:
            return step
    return resume_step


def _hashes_of(tensors: Sequence[Tensor], role: TensorRole) -> list[str]:
    return sorted(tensor.hash for tensor in tensors if tensor.role is role)


def _after_step(trace: Trace, last: int) -> Trace:
    """Return the rest of a trace, as if a run had begun with the weights of that step's end."""
    steps = {step - last: tensors for step, tensors in trace.steps.items() if step > last}
    states = {step - last: values for step, values in trace.states.items() if step > last}
    initial_weights = []
    for tensor in trace.steps.get(last, ()):
        if tensor.role in _INITIAL_ROLES:
            initial_weights.append(replace(tensor, role=_INITIAL_ROLES[tensor.role]))
    steps[1] = initial_weights + steps.get(1, [])
    return replace(trace, steps=steps, states=states)
