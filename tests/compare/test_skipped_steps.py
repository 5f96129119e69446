"""NaN and infinity that a healthy run logs, and values that come from a clock."""

import json

import pytest

from ci_gen.compare.kinds import MetricKind
from ci_gen.compare.verdict import Finding
from tests.makers import INF, NAN, TIME, checks_of, flat, judged, without, write_jsonl
from tests.projects import GOLDEN, make_project
from tests.support import write_files

NORM = "grad_norm"
SETTLING = flat(5.0) | {1: INF, 2: NAN, 4: INF}


@pytest.mark.parametrize(
    ("run", "finding"),
    [
        (SETTLING, Finding.MATCH),
        (SETTLING | {30: INF}, Finding.MISMATCH),
        (SETTLING | {4: 5.0}, Finding.MISMATCH),
        (SETTLING | {30: 6.0}, Finding.MISMATCH),
        (SETTLING | {49: INF, 50: INF}, Finding.NOT_FINITE),
    ],
)
def test_a_gradient_norms_skipped_steps_are_compared_like_values(run, finding):
    golden = flat(5.0) | dict.fromkeys((1, 2, 4), "nan")
    assert judged(golden, run, NORM, skipped_steps=[1, 2, 4]).finding is finding


def test_warm_up_and_outliers_apply_to_them():
    assert not judged(flat(5.0), SETTLING, NORM).passed
    assert judged(flat(5.0), SETTLING, NORM, "warmup: 4").passed
    assert judged(flat(5.0), SETTLING, NORM, "outliers: 3").passed


def test_a_timer_may_start_late_but_not_later_than_in_the_golden():
    late = flat(1.0) | dict.fromkeys(range(1, 9), NAN)
    assert judged(flat(1.0), late, TIME, "warmup: 8").passed
    assert judged(without(flat(1.0), *range(1, 9)), late, TIME).passed
    assert judged(flat(1.0), late, TIME).finding is Finding.MISMATCH
    assert judged(flat(1.0), flat(NAN), TIME).finding is Finding.NOT_FINITE


def test_a_loss_has_none():
    assert judged(flat(1.0), flat(1.0) | {1: NAN}, rule="warmup: 5").finding is Finding.NOT_FINITE


@pytest.mark.slow
def test_an_fp16_run_is_not_stopped_and_can_be_accepted(cli, root):
    make_project(root, f"METRICS: [{NORM}]", golden=False)
    write_jsonl("start.jsonl", {NORM: {1: INF, 2: INF}})
    write_jsonl("rest.jsonl", {NORM: {3: 5, 4: 4}})
    out = '>> "$OUTPUT_PATH/metrics.jsonl"'
    write_files(root, {"train.sh": f"cat start.jsonl {out}; sleep ${{PAUSE:-0}}; cat rest.jsonl {out}"})
    assert cli("launch").code == 1 and cli("golden", "accept").code == 0
    assert json.loads((root / GOLDEN).read_text())[NORM]["skipped_steps"] == [1, 2]
    write_files(root, {"train.sh": "PAUSE=2.5\n" + (root / "train.sh").read_text()})
    outcome = cli("launch", "--fail-fast")
    assert outcome.code == 0 and "fp16" in outcome.out and cli("lint").code == 0


CLOCKS = (
    "train_speed(iter/s),std_ttft_ms,latency_stddev,tokens_per_sec_per_gpu_std,time_between_tokens,speedup,"
    "time_remaining,overlap_time,tokens_per_ms,samples/ms,decode_speed,timestamp,mean_itl,latency_improvement"
)


@pytest.mark.parametrize("metric", CLOCKS.split(","))
def test_what_a_clock_decides_is_never_exact(metric):
    assert judged(flat(100.0), flat(101.0), metric).passed and judged(flat(100.0), flat(99.0), metric).passed
    assert not (
        judged(flat(100.0), flat(110.0), metric).passed and judged(flat(100.0), flat(90.0), metric).passed
    )


@pytest.mark.parametrize(
    "metric", ["reward_std", "ms_ssim", "real_time_acc", "audio_seconds", "eta", "speed", "time_step"]
)
def test_a_name_that_only_looks_like_one_stays_exact(metric):
    assert checks_of(metric).rule(metric).kind is MetricKind.OTHER
