"""Known values in random layouts: changing any one of them ends red or refused, and never green."""

import csv
import io
import json
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from ci_gen.base.errors import InputError
from ci_gen.compare.checks import read_checks
from ci_gen.compare.runs import compare
from ci_gen.golden.read import load_golden
from ci_gen.golden.write import candidate_text
from ci_gen.metrics.read import read_run
from tests.metrics.samples import event
from tests.support import write_files

LAYOUTS = 60
CHANGES = 6  # of each layout
FACTORS = {"loss": 1.001, "memory": 1.2, "time": 1.2}  # each is beyond its tolerance


@dataclass(frozen=True)
class Row:
    step: int
    values: dict
    rank: int = 0
    epoch: int = 0
    mode: str = "train"
    name: str = ""
    launch: int = 0
    is_superseded: bool = False  # a restart took its step again


@dataclass(frozen=True)
class Layout:
    ranks: int
    rank_files: bool
    in_blocks: bool  # each rank's rows come together
    epochs: tuple
    counter_restarts: bool
    evaluation: str | None
    restarts: bool
    names: tuple
    units: bool
    fields: frozenset  # those that the rows state

    @classmethod
    def drawn(cls, chance):
        def seldom():
            return chance.random() < 0.3

        return cls(
            ranks=chance.choice([1, 1, 2, 3]),
            rank_files=seldom(),
            in_blocks=seldom(),
            epochs=chance.choice([(8,), (6, 6), (6, 6, 3)]),
            counter_restarts=seldom(),
            evaluation=chance.choice([None, None, None, "own counter", "same step"]),
            restarts=seldom(),
            names=("a", "b") if chance.random() < 0.15 else ("",),
            units=seldom(),
            fields=frozenset(name for name in ("rank", "epoch", "mode", "name") if not seldom()),
        )

    def rows(self, chance):
        timeline, done = [], 0
        for epoch, length in enumerate(self.epochs, 1):
            for index in range(1, length + 1):
                step = index if self.counter_restarts else done + index
                timeline.append(
                    Row(step, {"loss": 50 - done - index, "memory": 1000, "time": 0.9}, epoch=epoch)
                )
            done += length
            steps = {"own counter": [1, 2], "same step": [step], None: []}[self.evaluation]
            timeline += [Row(one, {"loss": 70 - done - one}, epoch=epoch, mode="eval") for one in steps]
        if self.restarts:
            lost = [replace(row, is_superseded=True) for row in timeline[3:5]]
            timeline = [*timeline[:3], *lost, *(replace(row, launch=1) for row in timeline[3:])]
        rows = [
            replace(
                row,
                rank=rank,
                name=name,
                values={
                    key: value * (1 + number) + chance.random() / 200 for key, value in row.values.items()
                },
            )
            for row in timeline
            for rank in range(self.ranks)
            for number, name in enumerate(self.names)
        ]
        return sorted(rows, key=lambda row: (row.launch, row.rank)) if self.in_blocks else rows

    def cells(self, row):
        stated = {name: getattr(row, name) for name in sorted(self.fields) if getattr(row, name) != ""}
        values = dict(row.values)
        if self.units and "time" in values:
            values["time"] = f"{values['time'] * 1000}ms" if values["time"] < 1 else f"{values['time']}s"
        return {**stated, "step": row.step, **values}


def as_jsonl(layout, rows):
    return "".join(json.dumps(layout.cells(row)) + "\n" for row in rows)


def as_nested_json(layout, rows):
    return json.dumps({"run": {"history": [layout.cells(row) for row in rows]}}, indent=1)


def as_trainer_state(layout, rows):
    return json.dumps({"log_history": [layout.cells(row) for row in rows]})


def as_csv(layout, rows):
    """Writes a new header wherever the columns change."""
    text, header = io.StringIO(), None
    for cells in map(layout.cells, rows):
        if header != list(cells):
            header = list(cells)
            csv.writer(text).writerow(header)
        csv.writer(text).writerow(cells.values())
    return text.getvalue()


def as_log(layout, rows):
    return "".join(
        " ".join(f"{name} {cell}" for name, cell in layout.cells(row).items()) + "\n" for row in rows
    )


def as_torchtitan(_, rows):
    def line(row):
        rest = (
            f"  memory: {row.values['memory']}GiB(1%)  time: {row.values['time']}"
            if row.mode == "train"
            else ""
        )
        return f"step: {row.step}  loss: {row.values['loss']}{rest}\n"

    return "".join(map(line, rows))


def as_events(_, rows):
    return b"".join(
        event(row.step, name, 1 + place + 1000 * row.launch, simple_value=value)
        for place, row in enumerate(rows)
        for name, value in row.values.items()
    )


PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+)( memory (?P<memory>\S+) time (?P<time>[\d.]+))?"
WRITERS = (as_jsonl, as_nested_json, as_trainer_state, as_csv, as_log, as_torchtitan, as_events)


def write(folder, writer, layout, rows):
    files = {}
    for row in rows:
        rank = row.rank if layout.rank_files else 0
        name = f"out.tfevents.{rank}.{row.launch}" if writer is as_events else f"out.{rank}"
        files.setdefault(name, []).append(row)
    write_files(folder, {name: writer(layout, own) for name, own in files.items()})


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_no_changed_value_stays_green(tmp_path, writer):
    settings = {"path": "out.*", **({"pattern": PATTERN} if writer is as_log else {})}
    checks = read_checks(
        {"METRICS": list(FACTORS), "METRIC_SOURCE": settings, "CHECKS": {"time": {"statistic": "each"}}}
    )
    outcomes = Counter()
    for seed in range(LAYOUTS):
        chance, folder = random.Random(f"{writer.__name__} {seed}"), tmp_path / str(seed)
        layout = Layout.drawn(chance)
        rows = layout.rows(chance)
        write(folder, writer, layout, rows)
        try:
            run = read_run(folder, checks.wanted)
        except InputError as error:
            assert "METRIC_SOURCE" in str(error) or "pattern" in str(error), layout
            outcomes["refused"] += 1
            continue
        write_files(folder, {"golden.json": candidate_text(run, checks)})
        golden = load_golden(folder / "golden.json").reference(checks.metrics)
        assert compare(golden, run, checks).passed, layout
        outcomes["read"] += 1

        for place in chance.sample([at for at, row in enumerate(rows) if not row.is_superseded], CHANGES):
            row = rows[place]
            metric = chance.choice(list(row.values))
            # Of rows that nothing tells from ranks, only the worst memory and time count.
            factor = FACTORS[metric] * (1 if metric == "loss" or row.name != "a" else 2)
            changed = replace(row, values={**row.values, metric: row.values[metric] * factor})
            write(folder, writer, layout, [*rows[:place], changed, *rows[place + 1 :]])
            try:
                is_green = compare(golden, read_run(folder, checks.wanted), checks).passed
            except InputError:
                is_green = False
            assert not is_green, (layout, changed)
    assert outcomes["read"] > LAYOUTS / 3 and outcomes["refused"]
