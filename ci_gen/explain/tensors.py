"""Finds the first tensor that differs between two runs, over all of their ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ci_gen.explain.pairing import differing_pairs
from ci_gen.explain.trace import Program, Tensor, TensorPlace, TensorRole, Trace, relative_distance

# A refactoring shows other tensors on the way. So a step differs only if one of these does.
_RESULTS = (
    TensorRole.INITIAL,
    TensorRole.PREDICTION,
    TensorRole.LOSS,
    TensorRole.FINAL_GRADIENT,
    TensorRole.WEIGHT,
)
_STAGES = {
    TensorRole.INITIAL: 0,
    TensorRole.INITIAL_BUFFER: 0,
    TensorRole.FINAL_GRADIENT: 2,
    TensorRole.WEIGHT: 3,
    TensorRole.BUFFER: 4,
}
_PASSES = 1  # the stage of all other roles
_AT_START = {TensorRole.WEIGHT: TensorRole.INITIAL, TensorRole.BUFFER: TensorRole.INITIAL_BUFFER}


@dataclass(frozen=True)
class TensorDifference:
    step: int  # in which it was recorded, counted as the good run does
    rank: int
    good: Tensor
    bad: Tensor
    size: float | None  # relative; None if the tensors are not finite or have other sizes
    new_module: TensorPlace | None  # one that only the bad run has, and that computed this tensor
    # What differed before it, by kind and name: the random generators, or the optimizer's settings or state.
    states: dict[tuple[str, str], tuple[str, str]]
    program: int = 0  # 1 for a resume test's second run

    @property
    def phase(self) -> str:
        return self.bad.role.phase

    @property
    def shown_step(self) -> int:
        return 0 if self.phase == "init" and self.step == 1 else self.step

    @property
    def place(self) -> TensorPlace:
        """Where the difference arose. Code between two modules belongs to the one that calls them."""
        is_from_outside = self.bad.role in (TensorRole.INPUT, TensorRole.OUTPUT_GRADIENT)
        return self.new_module or (self.bad.place.caller if is_from_outside else None) or self.bad.place

    @property
    def order(self) -> tuple[int, int, int, float]:
        """Sorts a cause before its effects, also where those are on another rank."""
        return self.program, self.step, _STAGES.get(self.bad.role, _PASSES), self.bad.time


def first_difference(good: Sequence[Program], bad: Sequence[Program]) -> TensorDifference | None:
    for number, programs in enumerate(zip(good, bad, strict=False)):
        found = _first_in_program(*programs)
        if found:
            return replace(found, program=number)
    return None


def first_after_resume(full: Program, resumed: Program, resume_step: int) -> TensorDifference | None:
    """Compare a resumed run with what the uninterrupted run did after the checkpoint."""
    rank = min(full.keys() & resumed.keys(), default=None)
    if rank is None:
        return None
    checkpoint = _checkpoint_step(full[rank], resumed[rank], resume_step)
    rest = {rank: _after_step(trace, checkpoint) for rank, trace in full.items()}
    found = _first_in_program(rest, resumed)
    return replace(found, step=found.step + checkpoint) if found else None


def _first_in_program(good: Program, bad: Program) -> TensorDifference | None:
    ranks = sorted(good.keys() & bad.keys())
    steps = {step for rank in ranks for step in good[rank].steps.keys() & bad[rank].steps.keys()}
    for step in sorted(steps):
        differences = [found for rank in ranks for found in _in_step(good[rank], bad[rank], step)]
        if not any(found.bad.role in _RESULTS for found in differences):
            continue
        first = min(differences, key=lambda found: found.order)
        # Ranks that do the same work differ at about the same time. The lowest stands for them all.
        firsts = [
            min((found for found in differences if found.rank == rank), key=lambda found: found.order)
            for rank in sorted({found.rank for found in differences})
        ]
        where = (first.bad.role, first.bad.place.name)
        first = next(found for found in firsts if (found.bad.role, found.bad.place.name) == where)
        return _with_details(first, good[first.rank], bad[first.rank])
    return None


def _in_step(good: Trace, bad: Trace, step: int) -> Iterator[TensorDifference]:
    for before, after in differing_pairs(good.steps.get(step, ()), bad.steps.get(step, ())):
        yield TensorDifference(step, bad.rank, before, after, size=None, new_module=None, states={})


def _with_details(found: TensorDifference, good: Trace, bad: Trace) -> TensorDifference:
    size = None
    if found.good.size == found.bad.size:
        size = relative_distance(good.sketch(found.good), bad.sketch(found.bad))

    states = {}
    good_states = good.states.get(found.step, {})
    for key, values in bad.states.get(found.step, {}).items():
        if sorted(values) != sorted(good_states.get(key, values)):
            states[key] = (good_states[key][0], values[0])
    # An optimizer that was not restored has no state at all.
    for key in good_states.keys() - bad.states.get(found.step, {}).keys():
        if key[0] == "optimizer":
            states[key] = (good_states[key][0], "")

    known = {(tensor.place.name, tensor.place.class_name) for tensor in good.steps[found.step]}
    new_modules = [
        tensor.place
        for tensor in bad.steps[found.step]
        if tensor.role is TensorRole.OUTPUT
        and tensor.hash == found.bad.hash
        and tensor.time < found.bad.time
        and (tensor.place.name, tensor.place.class_name) not in known
    ]
    return replace(found, size=size, states=states, new_module=next(iter(new_modules), None))


def _checkpoint_step(full: Trace, resumed: Trace, resume_step: int) -> int:
    """Find the step by its weights, since a test's RESUME_STEP may count epochs."""
    loaded = sorted(tensor.hash for tensor in resumed.steps[1] if tensor.role is TensorRole.INITIAL)
    for step, tensors in sorted(full.steps.items()):
        weights = sorted(tensor.hash for tensor in tensors if tensor.role is TensorRole.WEIGHT)
        if step >= resume_step and weights == loaded:
            return step
    return resume_step


def _after_step(trace: Trace, last: int) -> Trace:
    """Return the rest of a trace, as if a run had begun with the weights of that step's end."""
    steps = {step - last: tensors for step, tensors in trace.steps.items() if step > last}
    states = {step - last: values for step, values in trace.states.items() if step > last}
    weights = [tensor for tensor in trace.steps.get(last, ()) if tensor.role in _AT_START]
    steps[1] = [*(replace(tensor, role=_AT_START[tensor.role]) for tensor in weights), *steps.get(1, ())]
    return replace(trace, steps=steps, states=states)
