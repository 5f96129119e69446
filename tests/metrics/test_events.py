"""Event files, with the real tensorboard package as the reference."""

import math

import numpy
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray, make_tensor_proto
from tensorboardX import SummaryWriter

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_measurements
from tests.makers import LOSS, entry, write_json
from tests.metrics.samples import event, events, framed, read, values_of
from tests.support import write_files

NAME = "events.out.tfevents.100.host"


def reference(folder):
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "tensors": 0}).Reload()


def test_it_agrees_with_tensorboard_on_what_tensorboardx_wrote(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        writer.add_text("lm loss notes", "no scalar", 0)
        writer.add_histogram("weights", numpy.arange(9.0), 0)
        for step in range(300):
            writer.add_scalar("loss", 10.83456 / (step + 1), step)
            writer.add_scalar("loss_vs_samples", 1.0, step * 8)
            writer.add_scalar("zéro", 0.0, step)
            writer.add_scalar("mem-allocated-bytes", 123456789012, step)
    theirs = reference(tmp_path)
    expected = {tag: {one.step: one.value for one in theirs.Scalars(tag)} for tag in theirs.Tags()["scalars"]}
    assert len(expected) == 4
    assert read(tmp_path) == expected
    assert read(tmp_path, "loss", "zéro") == {tag: expected[tag] for tag in ("loss", "zéro")}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "int64"])
@pytest.mark.parametrize("packed", [False, True])
def test_it_agrees_with_tensorboard_on_tensor_scalars(tmp_path, dtype, packed):
    def tensor(value):
        array = numpy.array(value).astype(dtype)
        proto = make_tensor_proto(array)
        return type(proto)(dtype=proto.dtype, tensor_content=array.tobytes()) if packed else proto

    vector = event(0, "vector", tensor=make_tensor_proto(numpy.ones(3, dtype)))
    (tmp_path / NAME).write_bytes(vector + b"".join(event(n, tensor=tensor(10.8 - n * 7)) for n in range(3)))
    expected = {one.step: float(make_ndarray(one.tensor_proto)) for one in reference(tmp_path).Tensors(LOSS)}
    run = read_measurements(tmp_path)
    assert (values_of(run), len(expected)) == ({LOSS: expected}, 3)
    assert run.series[LOSS].precision == ("float32" if dtype == "float32" else "full")


def test_bfloat16_is_widened(tmp_path):
    (tmp_path / NAME).write_bytes(event(1, tensor={"dtype": 14, "half_val": [0x4049]}))
    assert read(tmp_path) == {LOSS: {1: 3.140625}}


def test_it_is_recognised_under_any_name(tmp_path):
    (tmp_path / "run.bin").write_bytes(events([(1, 2)]))
    assert read(tmp_path / "run.bin") == {LOSS: {1: 2}}


def test_a_restart_replaces_every_step_from_its_first(tmp_path):
    (tmp_path / NAME).write_bytes(events([(1, 1), (2, 1), (4, 1), (3, 2), (4, 2), (5, 2)]))
    run = read_measurements(tmp_path)
    assert values_of(run) == {LOSS: {1: 1, 2: 1, 3: 2, 4: 2, 5: 2}}
    assert "went back to step 3" in run.warnings[0]


def test_several_files_are_one_run_and_empty_ones_do_no_harm(tmp_path):
    write_files(
        tmp_path,
        {
            "events.out.tfevents.1.host": events([]),
            "events.out.tfevents.2.host": b"",
            "events.out.tfevents.99.host": events([(1, 1), (2, 1), (3, 1), (4, 1)]),
            "events.out.tfevents.100.host": events([(3, 2), (4, 2)]),
            "events.out.tfevents.101.host": events([]),
            "events.out.tfevents.102.host.profile-empty": b"not events, and not read",
        },
    )
    assert read(tmp_path) == {LOSS: {1: 1, 2: 1, 3: 2, 4: 2}}


@pytest.mark.parametrize("second_file", [NAME, NAME + "2"])
def test_a_restart_does_not_undo_a_nan(tmp_path, second_file):
    (tmp_path / NAME).write_bytes(events([(1, 1), (2, math.nan)]))
    with (tmp_path / second_file).open("ab") as file:
        file.write(events([(1, 1), (2, 1), (3, 1)]))
    assert str(read(tmp_path)[LOSS]) == "{1: 1.0, 2: nan, 3: 1.0}"


def test_a_cut_tail_warns_wherever_it_is_cut(tmp_path):
    whole, last = events([(1, 1), (2, 2)]), event(3, simple_value=3)
    for length in range(len(last)):
        (tmp_path / NAME).write_bytes(whole + last[:length])
        run = read_measurements(tmp_path)
        assert (values_of(run), "cut off" in str(run.warnings)) == ({LOSS: {1: 1, 2: 2}}, length > 0)


def test_any_flipped_bit_is_an_error_even_in_an_unwanted_record(tmp_path):
    start, target = events((step, 1) for step in range(250)), event(1, "other", simple_value=1)
    for index in range(len(target)):
        damaged = target[:index] + bytes([target[index] ^ 4]) + target[index + 1 :]
        (tmp_path / NAME).write_bytes(start + damaged + event(250, simple_value=1))
        with pytest.raises(InputError, match=r"the checksum at byte .* is wrong"):
            read(tmp_path, LOSS)


def test_a_record_that_is_no_event_is_an_error(tmp_path):
    (tmp_path / NAME).write_bytes(framed(b"\xff\xff\xff"))
    with pytest.raises(InputError, match="not an event"):
        read(tmp_path)


def test_compare_takes_float32_events_against_a_megatron_golden(cli, root):
    golden = write_json("golden.json", {LOSS: entry([10.83456]), "num-zeros": entry([16777217])})
    (root / NAME).write_bytes(events([(1, 10.83456)]) + event(1, "num-zeros", simple_value=16777217))
    assert cli("compare", golden, ".").code == 0
    (root / NAME).write_bytes(events([(1, 10.83457)]) + event(1, "num-zeros", simple_value=16777217) + b"cut")
    outcome = cli("compare", golden, NAME)
    assert (outcome.code, "cut off" in outcome.err) == (1, True)
