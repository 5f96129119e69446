"""Says in words what differs about a tensor, and what the traces covered."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import some
from ci_gen.explain.runs import TracedRun
from ci_gen.explain.tensors import TensorDifference
from ci_gen.explain.trace import TensorRole

_PHASE_NAMES = {
    "init": "initial weights",
    "data": "data",
    "forward": "forward pass",
    "backward": "backward pass",
    "optimizer": "optimizer",
}
_SENTENCES = {
    TensorRole.INITIAL: "Its initial value {differs}.",
    TensorRole.INITIAL_BUFFER: "Its initial value {differs}.",
    TensorRole.BATCH: "The data loader's {name} {differs}.",
    TensorRole.DATA: "The data that it is given {differs}.",
    TensorRole.INPUT: "What the code outside the modules passes to {name} {differs}.",
    TensorRole.OUTPUT: "Its inputs are identical. Its output {differs}.",
    TensorRole.PREDICTION: "Its inputs are identical. Its output {differs}.",
    TensorRole.LOSS: "The model's outputs are identical. The loss that is computed from them {differs}.",
    TensorRole.OUTPUT_GRADIENT: "The gradient that the code after {name} passes back to it {differs}.",
    TensorRole.INPUT_GRADIENT: "The forward pass is identical. The gradient of its input {differs}.",
    TensorRole.GRADIENT: "The forward pass is identical. Its gradient {differs}.",
    TensorRole.FINAL_GRADIENT: (
        "The backward pass is identical, but the gradient that the optimizer gets {differs}. "
        "Look at clipping, scaling, zeroing, and the reduction over ranks."
    ),
    TensorRole.WEIGHT: "Its gradient is identical. Its value after the step {differs}.",
    TensorRole.BUFFER: "Its value after the step {differs}.",
}
_NOT_TRACED = {
    "compiled": "the inside of compiled code",
    "cuda_graph": "the inside of CUDA graphs",
    "unreadable": "tensors of a kind that cannot be read",
    "full": "later steps, since the trace was full",
    "failed": "some tensors, since the tracer met an error",
}


def position(difference: TensorDifference) -> str:
    step = f"step {difference.shown_step}" if difference.shown_step else "before training"
    run = " of the resumed run" if difference.program else ""
    return f"{step}{run}, rank {difference.rank}, {_PHASE_NAMES[difference.phase]}"


def tensor_lines(difference: TensorDifference) -> Iterator[str]:
    """Yield the module or parameter, and what differs about it."""
    place, role = difference.place, difference.bad.role
    about = [text for text in (place.class_name, place.file) if text and text != place.name]
    yield f"{place.name}   ({', '.join(about)})" if about else place.name

    sentence = _SENTENCES[role]
    if difference.new_module:
        sentence = "It is new, or of another class. With it, what follows {differs}."
    elif role is TensorRole.INPUT and place is not difference.bad.place:
        sentence = "The difference arises in its own code: what it passes to {name} {differs}."
    yield sentence.format(name=difference.bad.place.name, differs=_differs(difference))

    if difference.phase == "optimizer":
        for (kind, name), (before, after) in difference.states.items():
            if kind == "setting":
                yield f"The optimizer's {name} differs: {before} -> {after}"
    elif difference.phase != "init" and ("random", "") in difference.states:
        yield "The random number generator was in another state when the step began."


def state_not_restored(difference: TensorDifference) -> str:
    """Name the state that a resumed run lacks, going by its first difference."""
    kinds: dict[str, list[str]] = {}
    for kind, name in sorted(difference.states):
        kinds.setdefault(kind, []).append(name.partition(" of ")[0])
    if difference.phase == "init":
        what = "buffer" if difference.bad.role is TensorRole.INITIAL_BUFFER else "weight"
        return f"the {what} {difference.place.name}"
    if difference.phase == "data":
        cause = ", or the random number generator that shuffles it" if "random" in kinds else ""
        return f"the position in the data{cause}"
    if difference.phase == "optimizer" and ("setting" in kinds or "optimizer" in kinds):
        missing = []
        if "optimizer" in kinds:
            missing.append(f"the optimizer's state ({some(dict.fromkeys(kinds['optimizer']), 4)})")
        if "setting" in kinds:
            names = dict.fromkeys(kinds["setting"])
            owner = "the learning rate scheduler" if "lr" in names else "the optimizer's settings"
            missing.append(f"{owner} ({some(names, 4)})")
        return " and ".join(missing)
    if "random" in kinds:
        return "the random number generator"
    return f"something that {difference.place.name} uses, and that is no weight, buffer or optimizer state"


def coverage(good: TracedRun, bad: TracedRun) -> Iterator[str]:
    """Yield sentences that say what was compared, and what was not."""
    if not (good.programs and bad.programs):
        yield (
            "No tensor was traced: that needs a trainer that calls PyTorch 2.3 or later, in a Python "
            "that reads $PYTHONPATH."
        )
        return
    ranks = good.programs[0].keys() & bad.programs[0].keys()
    steps = min(_trained_steps(good), _trained_steps(bad))
    extent = counted(steps, "step") if steps else "the forward passes"
    yield f"Traced: {extent} on {counted(len(ranks), 'rank')}, at each module and parameter."
    gaps = [text for code, text in _NOT_TRACED.items() if code in good.notes | bad.notes]
    if good.programs[0].keys() != bad.programs[0].keys():
        gaps.append("the ranks that only one run has")
    if gaps:
        yield f"Not traced: {'; '.join(gaps)}."


def _trained_steps(run: TracedRun) -> int:
    trace = next(iter(run.programs[0].values()))
    return sum(any(tensor.role is TensorRole.LOSS for tensor in tensors) for tensors in trace.steps.values())


def _differs(difference: TensorDifference) -> str:
    if difference.good.size != difference.bad.size:
        return f"has {difference.bad.size:,} values in place of {difference.good.size:,}"
    if difference.size is None:
        return "differs, and holds a NaN or an infinity"
    if difference.size == 0:
        return "differs in its type or in the sign of a zero"
    return f"differs by about {percent(difference.size)}"
