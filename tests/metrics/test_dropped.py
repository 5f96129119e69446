"""Values that are merged or left out: the order does not matter, and each is named."""

import math
import random

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_measurements, read_run
from tests.makers import LOSS
from tests.metrics.samples import (
    AICB,
    JSONL,
    MAXTEXT,
    event,
    events,
    megatron_line,
    read,
    rows,
    values_of,
    wanting,
)
from tests.support import write_files

STEPS = range(1, 9)


def interleaved(streams, seed):
    """As processes that share a file write it: each in its own order."""
    turns = [rank for rank, stream in enumerate(streams) for _ in stream]
    random.Random(seed).shuffle(turns)
    queues = list(map(iter, streams))
    return [next(queues[rank]) for rank in turns]


@pytest.mark.parametrize("written", [rows, events])
def test_ranks_in_one_file_give_their_mean_in_any_print_order(saved, written):
    ranks = [[(step, step + offset) for step in STEPS] for offset in (0, 0.5, 4)]
    orders = [ranks[0] + ranks[1] + ranks[2], ranks[2] + ranks[0] + ranks[1]]
    for points in (*orders, *(interleaved(ranks, seed) for seed in range(30))):
        run = read_measurements(saved(written(points)))
        assert values_of(run) == {LOSS: {step: pytest.approx(step + 1.5) for step in STEPS}}
        assert "several values at step 1 and 7 more; their mean counts" in run.warnings[0]


def test_ranks_that_agree_give_that_very_value_and_no_warning(saved):
    run = read_measurements(saved(rows(interleaved([[(step, 0.1) for step in STEPS]] * 7, 1))))
    assert (values_of(run), run.warnings) == ({LOSS: dict.fromkeys(STEPS, 0.1)}, ())


def test_a_restart_of_several_ranks_keeps_only_the_later_values(saved):
    before, after = (
        [[(step, value + rank) for step in steps] for rank in (0, 2)]
        for steps, value in ((range(1, 6), 10), (range(3, 9), 20))
    )
    for seed in range(20):
        run = read_measurements(saved(rows(interleaved(before, seed) + interleaved(after, seed))))
        assert values_of(run) == {LOSS: {step: 11 if step < 3 else 21 for step in STEPS}}
        assert "went back to step 3" in run.warnings[0]


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_ranks_in_one_folder_count_alike_whatever_their_names(tmp_path, names):
    for name, value in zip(names, (1, 3), strict=True):
        points = [(step, value) for step in STEPS]
        write_files(
            tmp_path, {f"events.out.tfevents.1.{name}": events(points), f"{name}.jsonl": rows(points)}
        )
    for source in (wanting(LOSS), wanting(LOSS, path="*.jsonl")):
        run = read_run(tmp_path, source)
        assert (values_of(run), "mean counts" in run.warnings[0]) == ({LOSS: dict.fromkeys(STEPS, 2)}, True)


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_a_restart_in_another_event_file_is_known_whatever_its_name(tmp_path, names):
    parts = (events([(1, 1), (2, 1), (3, 1)]), events([(2, 2), (3, 2), (4, 2)]))
    write_files(tmp_path, {f"tfevents.{name}": part for name, part in zip(names, parts, strict=True)})
    assert read(tmp_path) == {LOSS: {1: 1, 2: 2, 3: 2, 4: 2}}


@pytest.mark.parametrize(
    ("start", "expected"), [(0.5, {1: 2, 2: 2, 3: 3}), (-0.5, {1: 2, 2: 2, 3: 3}), (9, {1: 3, 2: 3, 3: 3})]
)
def test_event_files_that_overlap_in_time_are_ranks_even_if_one_ends_early(tmp_path, start, expected):
    short = b"".join(event(step, at=100 + step, simple_value=1) for step in (1, 2))
    long = b"".join(event(step, at=100 + start + step, simple_value=3) for step in (1, 2, 3))
    write_files(tmp_path, {"tfevents.b": short, "tfevents.a": long})
    assert read(tmp_path) == {LOSS: expected}


def test_outputs_that_differ_between_files_have_no_mean(tmp_path):
    write_files(tmp_path, {f"{n}.json": f'{{"0": {{"generated_tokens": [{n}]}}}}' for n in (1, 2)})
    with pytest.raises(InputError, match="'generated_tokens' differs between"):
        read_run(tmp_path, wanting("generated_tokens", path="*.json"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            '{"label": "a", "lm loss": 1}\n{"label": "a", "lm loss": 2}\n',
            "several values at 'a'; their median",
        ),
        ("step,lm loss,b\n1,2,3\n2,1\n3,2,3\n", "output:3: this row has fewer cells"),
        ("step,lm loss,b\n1,2,3\n2,1", "output:3: the last line is cut off"),
        ("tag,step,value\nlm loss,1,2\n,2,3\n", "output:3: this row names no metric"),
        (megatron_line(1).partition("12345E")[0] + "\n", "output:1: this line is cut"),
        (megatron_line(1, "8.3[rank3] says hello"), "output:1: 'lm loss' has no readable number"),
        ("completed step: 1, seconds: 2 says hello\n, loss: 3\n", "output:1: other text breaks into"),
        (AICB + "CommType.all_reduce,g,16,8,step,None,None,,None,0,0,1\n", "output:11: this row has no time"),
        (JSONL + '{"step": 3, "lm loss": 1, "grad": NaN}\n', "not judged: 'grad' at step 3"),
        ('{"step": 1, "lm loss": 1, "grad": {"norm": NaN}}\n', "not judged: 'grad.norm' at step 1"),
        ("step,lm loss,grad\n1,2,-inf\n", "not judged: 'grad' at step 1"),
        (megatron_line(4).replace("1.234", "nan"), "not judged: 'grad-norm' at step 4"),
        ('{"b1": {"lm loss": 1, "other": NaN}}', "not judged: 'other' at 'b1'"),
    ],
)
def test_what_is_left_out_is_named(saved, text, words):
    assert words in " ".join(read_measurements(saved(text), wanting(LOSS)).warnings)


@pytest.mark.parametrize(
    "value",
    [
        dict(simple_value=math.nan),
        dict(simple_value=-math.inf),
        dict(tensor=dict(dtype=2, double_val=[math.inf])),
        dict(tensor=dict(dtype=19, half_val=[0x7E00])),
        dict(tensor=dict(dtype=19, tensor_content=b"\x00\x7c")),
        dict(tensor=dict(dtype=14, half_val=[0x7FC0])),
    ],
)
def test_a_late_nan_in_an_unwanted_tag_is_named(saved, value):
    data = events((step, 1) for step in range(300)) + event(2, "grad", **value)
    assert "not judged: 'grad' at step 2" in read_measurements(saved(data), wanting(LOSS)).warnings[0]


def test_a_row_that_begins_like_a_comment_is_read(saved):
    assert read(saved("other,step,lm loss\n#N/A,1,2\n# a remark, with, commas\n"), LOSS) == {LOSS: {1: 2}}
    assert read(saved("label,lm loss\n#1,2\n"), LOSS) == {LOSS: {"#1": 2}}


def test_no_number_comes_from_a_line_that_another_process_printed_behind(saved):
    line = MAXTEXT.splitlines()[1]
    assert read(saved(f"{line} eval metrics, loss: 3.0\n"), "loss") == {"loss": {1: 10.5}}
    assert read(saved(megatron_line(1, "5").strip() + megatron_line(2, "4")), LOSS) == {LOSS: {1: 5, 2: 4}}


def test_a_renaming_drops_nothing_unsaid(saved):
    path = saved('{"step": 1, "a": 1, "b": 2, "lm loss": 3}\n')
    run = read_measurements(path, wanting(LOSS, rename=(("a", LOSS),)))
    assert (values_of(run), "whose own values were left out" in run.warnings[0]) == ({LOSS: {1: 1}}, True)
    with pytest.raises(InputError, match="'a' and 'b' are both renamed"):
        read(path, LOSS, rename=(("a", LOSS), ("b", LOSS)))


@pytest.mark.parametrize("word", ["nan", "NaN", "-nan", "inf", "-Infinity", "     nan"])
@pytest.mark.parametrize(
    "pattern",
    [
        r"it (?P<step>\d+): loss (?P<loss>[\d.]+)",
        r"it (?P<step>\d+): loss (?P<loss>\d+\.\d{3}), lr",
        r"it (?P<step>\d+): loss.*?(?P<loss>[0-9.]+)",
    ],
)
def test_a_pattern_for_digits_still_sees_nan(saved, word, pattern):
    log = saved(f"INFO inference it 1: loss 2.500, lr 0.1\nit 2: loss {word}, lr 0.1\n")
    values = read(log, "loss", patterns=(pattern,))["loss"]
    assert (values[1], math.isfinite(values[2])) == (2.5, False)


def test_a_nan_that_the_pattern_does_not_capture_is_a_nan_too(saved):
    log = saved("it 1 grad 0.25 loss 2.5 in 3.0ms\nit 2 grad nan loss 2.0 in 3.0ms\n")
    run = read_measurements(
        log, wanting("loss", patterns=(r"it (?P<step>\d+) grad \d\.\d\d loss (?P<loss>\S+)",))
    )
    assert str(values_of(run)) == "{'loss': {1: 2.5, 2: nan}}"
    assert "output:2: the pattern would match but for a NaN" in run.warnings[0]


def test_a_pattern_that_cuts_a_number_says_so(saved):
    run = read_measurements(saved("loss 1.5e-03\n"), wanting("loss", patterns=(r"loss (?P<loss>[\d.]+)",)))
    assert "only a part of the number for 'loss'" in run.warnings[0]


def test_a_line_that_a_pattern_misses_only_for_its_number_is_named(saved):
    log = saved("it 1 loss=2.5 lr\nit 2 loss=1.0e+05 lr\nit 3 loss=tensor(nan) lr\nit 4 loss=pending lr\n")
    run = read_measurements(log, wanting("loss", patterns=(r"it (?P<step>\d+) loss=(?P<loss>[\d.]+) lr",)))
    assert (str(values_of(run)), len(run.warnings)) == ("{'loss': {1: 2.5, 3: nan}}", 2)
    assert "output:2: the pattern would match but for the way a number is written" in run.warnings[0]
