"""Following files as they grow gives what reading them at the end does."""

import math
import random

import pytest

from ci_gen.metrics.follow import Follower
from ci_gen.metrics.read import read_run
from tests.makers import LOSS
from tests.metrics import samples
from tests.metrics.samples import events, megatron_line, mllog, rows, trainer_state, values_of, wanting

CURVE = [(step, 20 - step) for step in range(1, 13)]
RUNS = {
    "events": ({"tb/tfevents.1": events(CURVE)}, {}),
    "ranks' events": ({"tfevents.a": events(CURVE), "tfevents.b": events((s, 2 * v) for s, v in CURVE)}, {}),
    "jsonl": ({"metrics.jsonl": rows(CURVE, "é").replace("\\u00e9", "é").strip()}, {}),
    "utf-16": ({"metrics.jsonl": rows(CURVE).replace("\n", "\r\n").encode("utf-16")}, {}),
    "restart": ({"metrics.jsonl": rows(CURVE[:7] + [(s, 2 * v) for s, v in CURVE[4:]])}, {}),
    "csv": ({"a/metrics.csv": 'title\nstep,x,note\n1,10.25,"two\nlines"\n2,9.125,\n3,nan,\n'}, {}),
    "state": ({"trainer_state.json": trainer_state(dict(CURVE))}, {}),
    "by content": ({"out.txt": '{"step": 0, "x": 1}\n' + megatron_line(1) + samples.NCCL}, {"path": "*.txt"}),
    "pattern": ({"0.log": "it 1 l=10.25\rit 2 l=9.125\n"}, {"patterns": (r"it (?P<step>\d+) l=(?P<l>\S+)",)}),
    "tasks": (
        {"0.log": megatron_line(1), "1.log": megatron_line(1, "2") + megatron_line(2)},
        {"format": "megatron"},
    ),
    "mllog": (
        {"0.log": mllog("run_start") + mllog("a", 1.5, step=1) + mllog("run_stop")},
        {"format": "mllog"},
    ),
    "aicb": ({"a.csv": samples.AICB}, {"format": "aicb"}),
    **{
        name: ({"0.log": getattr(samples, name.upper())}, {"format": name})
        for name in ("maxtext", "paxml", "nccl", "torchtitan", "nanogpt")
    },
}


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(data if isinstance(data, bytes) else data.encode())


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("most", [7, 90])
def test_it_agrees_with_reading_the_finished_files_wherever_they_are_cut(tmp_path, name, most):
    (files, settings), chance = RUNS[name], random.Random(most)
    arguments = (tmp_path, wanting(**settings), [tmp_path / "0.log", tmp_path / "1.log"])
    rest = {file: data if isinstance(data, bytes) else data.encode() for file, data in files.items()}
    follower, latest = Follower(*arguments), {}
    while True:
        waiting = [file for file in rest if rest[file]]
        for metric, values in values_of(follower.new(finished=not waiting)).items():
            assert not values.items() & latest.setdefault(metric, {}).items()
            latest[metric].update(values)
        if not waiting:
            break
        file, size = chance.choice(waiting), chance.randint(1, most)
        append(tmp_path / file, rest[file][:size])
        rest[file] = rest[file][size:]
    whole = values_of(read_run(*arguments))
    assert whole and str(values_of(follower.so_far())) == str(whole)
    assert str({metric: {key: latest[metric][key] for key in whole[metric]} for metric in whole}) == str(
        whole
    )


def test_a_half_written_value_waits_and_a_nan_comes_at_once(tmp_path):
    follower, path = Follower(tmp_path, wanting(LOSS)), tmp_path / "metrics.csv"
    assert not follower.new()
    append(path, "step,lm loss\n1,3\n2,10")
    assert values_of(follower.new()) == {LOSS: {1: 3}}
    append(path, ".5\n3,nan\n")
    values = values_of(follower.new())[LOSS]
    assert (list(values), values[2], math.isnan(values[3]), bool(follower.new())) == (
        [2, 3],
        10.5,
        True,
        False,
    )


def test_it_does_not_read_again_what_it_has_read(tmp_path):
    follower, path = Follower(tmp_path, wanting(LOSS)), tmp_path / "metrics.jsonl"
    text = rows((step, 1) for step in range(1, 200))
    append(path, text)
    follower.new()
    path.write_text(text.replace('"step": 100,', "not JSON now") + rows([(200, 2)]))
    assert values_of(follower.new()) == {LOSS: {200: 2}}


def test_a_file_that_is_written_anew_gives_only_what_is_new(tmp_path):
    follower, path = Follower(tmp_path, wanting()), tmp_path / "metrics.csv"
    path.write_text("step,train\n1,3\n")
    follower.new()
    path.write_text("acc,step,train\n,1,3\n0.5,1,\n,2,2\n")
    assert values_of(follower.new()) == {"acc": {1: 0.5}, "train": {2: 2}}
    append(path, ",3,1\n")
    assert values_of(follower.new()) == {"train": {3: 1}}


def test_a_step_that_ranks_share_is_not_settled_by_the_first_of_them(tmp_path):
    follower = Follower(tmp_path, wanting(LOSS))
    append(tmp_path / "metrics.jsonl", rows([(1, 1), (1, 3), (2, 1), (2, 3), (3, 1)]))
    follower.new()
    assert values_of(follower.so_far()) == {LOSS: {1: 2, 2: 2}}


def test_a_broken_file_gives_nothing_and_raises_nothing(tmp_path):
    follower = Follower(tmp_path, wanting(LOSS))
    append(tmp_path / "metrics.jsonl", rows([(1, 1)]) + "oops\n")
    assert not follower.new() and not follower.so_far()


def test_a_rank_that_lags_is_not_taken_for_the_whole_run(tmp_path):
    def log(name, steps, value):
        append(tmp_path / name, b"".join(samples.event(step, at=step, simple_value=value) for step in steps))

    follower = Follower(tmp_path, wanting(LOSS))
    log("tfevents.a", range(1, 6), 1)
    log("tfevents.b", range(1, 3), 3)
    follower.new()
    assert values_of(follower.so_far()) == {LOSS: {1: 2, 2: 2}}
    log("tfevents.b", range(3, 6), 3)
    follower.new()
    assert values_of(follower.so_far()) == {LOSS: dict.fromkeys(range(1, 6), 2)}


def test_a_log_that_began_like_another_format_loses_no_value(tmp_path):
    follower, log = Follower(tmp_path, wanting(LOSS, path="out.txt")), tmp_path / "out.txt"
    append(log, rows([(0, 11)]))
    assert values_of(follower.new()) == {LOSS: {0: 11}}
    append(log, megatron_line(1, "INF") + megatron_line(2, "5"))
    assert values_of(follower.new()) == {LOSS: {1: math.inf, 2: 5}}
