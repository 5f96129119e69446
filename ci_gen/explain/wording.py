"""Says in words what differs about a tensor, and what the traces covered."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.base.scalars import counted, percent
from ci_gen.base.text import list_some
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
# What a trace lacks, by the code that the tracer noted.
_NOT_TRACED = {
    "compiled": "the inside of compiled code (TORCHDYNAMO_DISABLE=1 switches torch.compile off)",
    "cuda_graph": "the inside of CUDA graphs",
    "unreadable": "tensors of a kind that cannot be read",
    "full": "later steps, since the trace was full",
    "failed": "some tensors, since the tracer met an error",
}


def position(difference: TensorDifference) -> str:
    """Return when the difference arose, as in "step 3, rank 0, forward pass"."""
    when = "before training"
    if difference.shown_step:
        when = f"step {difference.shown_step}"
    if difference.program:
        when += " of the resumed run"
    return f"{when}, rank {difference.rank}, {_PHASE_NAMES[difference.phase]}"


def tensor_lines(difference: TensorDifference) -> Iterator[str]:
    """Yield the module or parameter, what differs about it, and any state that may be the cause."""
    place = difference.place
    details = [text for text in (place.class_name, place.file) if text and text != place.name]
    if details:
        yield f"{place.name}   ({', '.join(details)})"
    else:
        yield place.name

    tensor = difference.bad
    if difference.new_module:
        sentence = "It is new, or of another class. With it, what follows {differs}."
    elif tensor.role is TensorRole.INPUT and place is not tensor.place:
        sentence = "The difference arises in its own code: what it passes to {name} {differs}."
    else:
        sentence = _SENTENCES[tensor.role]
    yield sentence.format(name=tensor.place.name, differs=_how_it_differs(difference))

    if difference.phase == "optimizer":
        for (kind, name), (before, after) in difference.states.items():
            if kind == "setting":
                yield f"The optimizer's {name} differs: {before} -> {after}"
    elif difference.phase != "init" and ("random", "") in difference.states:
        yield "The random number generator was in another state when the step began."


def _how_it_differs(difference: TensorDifference) -> str:
    """Return the end of a sentence whose subject is the tensor, such as "differs by about 2%"."""
    if difference.good.size != difference.bad.size:
        return f"has {difference.bad.size:,} values in place of {difference.good.size:,}"
    if difference.relative_size is None:
        return "differs, and holds a NaN or an infinity"
    if difference.relative_size == 0:
        return "differs in its type or in the sign of a zero"
    size = float(f"{difference.relative_size:.2g}")  # it is only an estimate
    return f"differs by about {percent(size)}"


def state_not_restored(difference: TensorDifference) -> str:
    """Name the state that a resumed run lacks, going by its first difference."""
    has_other_random_state = bool(_changed_state_names(difference, "random"))
    if difference.phase == "init":
        if difference.bad.role is TensorRole.INITIAL_BUFFER:
            return f"the buffer {difference.place.name}"
        return f"the weight {difference.place.name}"
    if difference.phase == "data":
        if has_other_random_state:
            return "the position in the data, or the random number generator that shuffles it"
        return "the position in the data"
    if difference.phase == "optimizer":
        optimizer_parts = _changed_optimizer_parts(difference)
        if optimizer_parts:
            return " and ".join(optimizer_parts)
    if has_other_random_state:
        return "the random number generator"
    return f"something that {difference.place.name} uses, and that is no weight, buffer or optimizer state"


def _changed_optimizer_parts(difference: TensorDifference) -> list[str]:
    """Name the optimizer's state and its settings, as far as they differ."""
    parts = []
    state_names = _changed_state_names(difference, "optimizer")
    if state_names:
        parts.append(f"the optimizer's state ({list_some(state_names, 4)})")
    setting_names = _changed_state_names(difference, "setting")
    if "lr" in setting_names:
        parts.append(f"the learning rate scheduler ({list_some(setting_names, 4)})")
    elif setting_names:
        parts.append(f"the optimizer's settings ({list_some(setting_names, 4)})")
    return parts


def _changed_state_names(difference: TensorDifference, wanted_kind: str) -> list[str]:
    """Return the distinct names of the differing states of one kind. Of "NAME of OWNER", only NAME counts."""
    names = []
    for kind, full_name in sorted(difference.states):
        name = full_name.partition(" of ")[0]
        if kind == wanted_kind and name not in names:
            names.append(name)
    return names


def coverage(good: TracedRun, bad: TracedRun) -> Iterator[str]:
    """Yield a sentence that says what was traced, and then one that says what was not, if anything."""
    if not good.programs or not bad.programs:
        yield (
            "No tensor was traced: that needs a trainer that calls a recent PyTorch, in a Python "
            "that reads $PYTHONPATH."
        )
        return

    good_ranks = good.programs[0].keys()
    bad_ranks = bad.programs[0].keys()
    steps = min(_trained_steps(good), _trained_steps(bad))
    extent = counted(steps, "step") if steps else "the forward passes"
    yield f"Traced: {extent} on {counted(len(good_ranks & bad_ranks), 'rank')}, at each module and parameter."

    notes = good.notes | bad.notes
    gaps = [text for code, text in _NOT_TRACED.items() if code in notes]
    if good_ranks != bad_ranks:
        gaps.append("the ranks that only one run has")
    if gaps:
        yield f"Not traced: {'; '.join(gaps)}."


def _trained_steps(run: TracedRun) -> int:
    """Return in how many steps the run's first process computed a loss."""
    first_trace = next(iter(run.programs[0].values()))
    count = 0
    for tensors in first_trace.steps.values():
        if any(tensor.role is TensorRole.LOSS for tensor in tensors):
            count += 1
    return count
