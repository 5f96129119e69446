"""Reads the traces that the tracer in a job's Python processes has written.

A trace is a text file with tab-separated fields. The first field says what a line holds:

    rank    RANK  TIME
    place   NAME  CLASS  FILE  CALLER                 numbered from 0, in the order of these lines
    sketch  HASH  HEX                                 16 doubles that summarise a tensor's values
    tensor  STEP  ROLE  PLACE  HASH  VALUES  TIME
    state   STEP  KIND  NAME  VALUE                   not a result, but a possible cause of one
    note    CODE
"""

from __future__ import annotations

import enum
import math
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

TRACE_FOLDER = "trace"  # in an attempt's output

# The kind and the name of a state. The kinds are "random" for the random number generators,
# "setting" for the optimizer's settings, and "optimizer" for its state.
StateKey = tuple[str, str]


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
        """The part of training in which such a tensor is computed."""
        return _PHASES[self]


_PHASES = {
    TensorRole.INITIAL: "init",
    TensorRole.INITIAL_BUFFER: "init",
    TensorRole.BATCH: "data",
    TensorRole.DATA: "data",
    TensorRole.INPUT: "forward",
    TensorRole.OUTPUT: "forward",
    TensorRole.PREDICTION: "forward",
    TensorRole.LOSS: "forward",
    TensorRole.BUFFER: "forward",
    TensorRole.OUTPUT_GRADIENT: "backward",
    TensorRole.INPUT_GRADIENT: "backward",
    TensorRole.GRADIENT: "backward",
    TensorRole.FINAL_GRADIENT: "backward",
    TensorRole.WEIGHT: "optimizer",
}
# The tensors that last from one step to the next, and the role that each has at the end of a step.
_ROLE_AT_END_OF_STEP = {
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
    hash: str  # of its values
    size: int  # how many values it has
    time: float


@dataclass
class Trace:
    """What one process computed."""

    rank: int = 0
    began: float = 0.0
    steps: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    states: dict[int, dict[StateKey, list[str]]] = field(default_factory=lambda: defaultdict(dict))  # by step
    sketches: dict[str, str] = field(default_factory=dict)  # in hex, by the tensor's hash
    notes: set[str] = field(default_factory=set)

    def sketch(self, tensor: Tensor) -> tuple[float, ...]:
        """Return the 16 numbers that summarise the tensor's values."""
        return struct.unpack("16d", bytes.fromhex(self.sketches[tensor.hash]))


Program = dict[int, Trace]  # the processes of one run of the trainer, by rank


def relative_distance(expected: tuple[float, ...], actual: tuple[float, ...]) -> float | None:
    """Estimate from two sketches how far apart their tensors are. Return None if either is not finite."""
    distance = math.dist(expected, actual)
    if not math.isfinite(distance):
        return None
    scale = math.hypot(*expected) or math.hypot(*actual)
    if scale == 0:
        return 0.0
    return distance / scale


def read_programs(output: Path) -> list[Program]:
    """Return the traces of each run of the trainer in a job, in order. A resume test has two."""
    traces = [_read_trace(path) for path in (output / TRACE_FOLDER).glob("*.trace")]
    traces.sort(key=lambda trace: trace.began)
    programs: list[Program] = []
    for trace in traces:
        if not trace.steps:
            continue
        # A rank's first trace belongs to the first run, its second to the second, and so on.
        index = sum(trace.rank in program for program in programs)
        if index == len(programs):
            programs.append({})
        programs[index][trace.rank] = trace
    return programs


def _read_trace(path: Path) -> Trace:
    trace = Trace()
    places: list[TensorPlace] = []
    # What follows the last line's end is half a line of a process that was killed.
    *lines, _partial_line = path.read_text(encoding="utf-8").split("\n")
    for line in lines:
        kind, *fields = line.split("\t")
        if kind == "tensor":
            step, role, place, digest, size, time = fields
            tensor = Tensor(TensorRole(role), places[int(place)], digest, int(size), float(time))
            trace.steps[int(step)].append(tensor)
        elif kind == "sketch":
            trace.sketches[fields[0]] = fields[1]
        elif kind == "place":
            places.append(_parse_place(fields, places))
        elif kind == "state":
            step, state_kind, name, value = fields
            trace.states[int(step)].setdefault((state_kind, name), []).append(value)
        elif kind == "rank":
            trace.rank = int(fields[0])
            trace.began = float(fields[1])
        elif kind == "note":
            trace.notes.add(fields[0])
    _add_unchanged_weights(trace)
    return trace


def _parse_place(fields: Sequence[str], earlier_places: Sequence[TensorPlace]) -> TensorPlace:
    """Parse a `place` line. If another module called it, its last field is "by" and that one's number."""
    name, class_name, file, called_by = fields
    caller = None
    if called_by.startswith("by "):
        caller = earlier_places[int(called_by.removeprefix("by "))]
    return TensorPlace(name, class_name, file, caller)


def _add_unchanged_weights(trace: Trace) -> None:
    """Make each step of the trace end with all weights and buffers.

    The tracer writes a weight only when it changes, but one that should have changed is a finding too.
    """
    latest: dict[TensorPlace, Tensor] = {}
    for step, tensors in trace.steps.items():
        for tensor in tensors:
            if tensor.role in _ROLE_AT_END_OF_STEP:
                latest[tensor.place] = tensor

        end_time = tensors[-1].time
        completed = [
            tensor for tensor in tensors if tensor.role not in (TensorRole.WEIGHT, TensorRole.BUFFER)
        ]
        for tensor in latest.values():
            completed.append(replace(tensor, role=_ROLE_AT_END_OF_STEP[tensor.role], time=end_time))
        trace.steps[step] = completed
