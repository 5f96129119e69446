"""Reads the traces that the tracer in a job's Python processes has written.

A trace is a text file with tab-separated fields. The first field says what a line holds:

    rank    RANK  TIME
    place   NAME  CLASS  FILE  CALLER                 numbered from 0, in the order of these lines
    sketch  HASH  HEX                                 16 doubles
    tensor  STEP  ROLE  PLACE  HASH  VALUES  TIME
    state   STEP  KIND  NAME  VALUE                   not a result, but a possible cause of one
    note    CODE
"""

from __future__ import annotations

import enum
import math
import struct
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

TRACE_FOLDER = "trace"  # in an attempt's output


class TensorRole(enum.Enum):
    """What a tensor is to the module or parameter that it is recorded for."""

    INITIAL = "initial"
    INITIAL_BUFFER = "initial_buffer"
    BATCH = "batch"  # as a DataLoader gave it
    DATA = "data"  # an input that no module has computed
    INPUT = "input"
    OUTPUT = "output"
    PREDICTION = "prediction"  # the output of a module with weights that no other module called
    LOSS = "loss"
    OUTPUT_GRADIENT = "output_gradient"
    INPUT_GRADIENT = "input_gradient"
    GRADIENT = "gradient"  # from one backward pass on one rank
    FINAL_GRADIENT = "final_gradient"  # as the optimizer gets it
    WEIGHT = "weight"  # at the end of the step
    BUFFER = "buffer"

    @property
    def phase(self) -> str:
        return _PHASES[self]


_PHASES = {
    **dict.fromkeys((TensorRole.INITIAL, TensorRole.INITIAL_BUFFER), "init"),
    **dict.fromkeys((TensorRole.BATCH, TensorRole.DATA), "data"),
    **dict.fromkeys(
        (TensorRole.INPUT, TensorRole.OUTPUT, TensorRole.PREDICTION, TensorRole.LOSS, TensorRole.BUFFER),
        "forward",
    ),
    **dict.fromkeys((TensorRole.OUTPUT_GRADIENT, TensorRole.INPUT_GRADIENT), "backward"),
    **dict.fromkeys((TensorRole.GRADIENT, TensorRole.FINAL_GRADIENT), "backward"),
    TensorRole.WEIGHT: "optimizer",
}
_LASTING_ROLES = {
    TensorRole.INITIAL: TensorRole.WEIGHT,
    TensorRole.WEIGHT: TensorRole.WEIGHT,
    TensorRole.INITIAL_BUFFER: TensorRole.BUFFER,
    TensorRole.BUFFER: TensorRole.BUFFER,
}


@dataclass(frozen=True, eq=False)
class TensorPlace:
    """A module or a parameter."""

    name: str
    class_name: str = ""
    file: str = ""
    caller: TensorPlace | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """What is known of one tensor."""

    role: TensorRole
    place: TensorPlace
    hash: str
    size: int  # how many values it has
    time: float


@dataclass
class Trace:
    """What one process computed."""

    rank: int = 0
    began: float = 0.0
    steps: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    # For each step, by kind and name: the random generators, and the optimizer's settings and state.
    states: dict[int, dict[tuple[str, str], list[str]]] = field(default_factory=lambda: defaultdict(dict))
    sketches: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)

    def sketch(self, tensor: Tensor) -> tuple[float, ...]:
        return struct.unpack("16d", bytes.fromhex(self.sketches[tensor.hash]))


Program = dict[int, Trace]  # the processes of one run of the trainer, by rank


def relative_distance(expected: tuple[float, ...], actual: tuple[float, ...]) -> float | None:
    """Estimate from two sketches how far apart their tensors are. None if either is not finite."""
    scale = math.hypot(*expected) or math.hypot(*actual)
    distance = math.dist(expected, actual)
    if not math.isfinite(distance):
        return None
    return distance / scale if scale else 0.0


def read_programs(output: Path) -> list[Program]:
    """Return the traces of each run of the trainer in a job, in order. A resume test has two."""
    traces = [read_trace(path) for path in (output / TRACE_FOLDER).glob("*.trace")]
    programs: list[Program] = []
    for trace in sorted(traces, key=lambda trace: trace.began):
        if not trace.steps:
            continue
        if all(trace.rank in program for program in programs):
            programs.append({})
        next(program for program in programs if trace.rank not in program)[trace.rank] = trace
    return programs


def read_trace(path: Path) -> Trace:
    trace = Trace()
    places: list[TensorPlace] = []
    # What follows the last line's end is half a line of a process that was killed.
    *lines, _ = path.read_text(encoding="utf-8").split("\n")
    for line in lines:
        kind, *fields = line.split("\t")
        if kind == "tensor":
            step, role, place, digest, size, time = fields
            tensor = Tensor(TensorRole(role), places[int(place)], digest, int(size), float(time))
            trace.steps[int(step)].append(tensor)
        elif kind == "sketch":
            trace.sketches[fields[0]] = fields[1]
        elif kind == "place":
            name, class_name, file, called = fields
            caller = places[int(called.removeprefix("by "))] if called.startswith("by ") else None
            places.append(TensorPlace(name, class_name, file, caller))
        elif kind == "state":
            step, state_kind, name, value = fields
            trace.states[int(step)].setdefault((state_kind, name), []).append(value)
        elif kind == "rank":
            trace.rank, trace.began = int(fields[0]), float(fields[1])
        elif kind == "note":
            trace.notes.add(fields[0])
    _end_steps_with_all_weights(trace)
    return trace


def _end_steps_with_all_weights(trace: Trace) -> None:
    """The tracer writes a weight only when it changes, but one that should have changed is a finding too."""
    latest: dict[TensorPlace, Tensor] = {}
    for step, tensors in trace.steps.items():
        for tensor in tensors:
            if tensor.role in _LASTING_ROLES:
                latest[tensor.place] = tensor
        end = tensors[-1].time
        weights = [replace(one, role=_LASTING_ROLES[one.role], time=end) for one in latest.values()]
        others = [tensor for tensor in tensors if tensor.role not in (TensorRole.WEIGHT, TensorRole.BUFFER)]
        trace.steps[step] = others + weights
