import json
import random
import runpy

import pytest

from ci_gen.golden.refresh import refresh
from tests.makers import (
    LOSS,
    NAN,
    TIME,
    ZEROS,
    checks_of,
    compare,
    curve,
    entry,
    flat,
    golden_from,
    run_of,
    scaled,
    write_jsonl,
)
from tests.support import REPO, SHARED, needs_shared


def noisy(seed, size=lambda step: 0.001, steps=100):
    gauss = random.Random(seed).gauss
    return {step: value * (1 + gauss(0, size(step))) for step, value in curve(steps).items()}


@pytest.fixture
def calibrated(tmp_path):
    def make(curves, metric=LOSS):
        checks = checks_of(metric, approximate=True)
        runs = [run_of(values, metric) for values in curves]
        golden = golden_from(refresh(tmp_path / "g.json", runs, checks, {}, None, force=False).text)
        return golden.band(metric), lambda values: compare(golden, run_of(values, metric), checks).metrics[0]

    return make


@pytest.mark.parametrize("runs", [2, 5])
def test_fresh_runs_pass(calibrated, runs):
    _, judge = calibrated(noisy(seed) for seed in range(runs))
    assert all(judge(noisy(seed)).passed for seed in range(100, 150))


def test_the_band_follows_the_noise_as_it_grows(calibrated):
    def growing(step):
        return 1e-5 * 1.07**step

    band, judge = calibrated(noisy(seed, growing) for seed in range(5))
    widths = list(band.widths.values())
    assert widths == sorted(widths)
    assert len(widths) <= 10
    fresh = noisy(9, growing)
    assert judge(fresh | {98: fresh[98] * 1.01}).passed
    assert judge(fresh | {8: fresh[8] * 1.01}).first_bad == 8


def test_the_band_is_wider_when_fewer_runs_back_it(calibrated):
    widths = [calibrated(noisy(seed) for seed in range(runs))[0].width(100) for runs in (2, 3, 5, 20)]
    assert widths == sorted(set(widths), reverse=True)
    assert 0.005 < widths[-1] < 0.007


def test_a_steady_shift_of_two_deviations_is_caught_though_every_step_is_inside(calibrated):
    _, judge = calibrated(noisy(seed) for seed in range(5))
    verdict = judge(scaled(noisy(9), 1.002))
    assert (verdict.passed, verdict.first_bad) == (False, None)
    assert "above the golden from step 51 on" in verdict.summary


def test_identical_runs_leave_a_little_room(calibrated):
    _, judge = calibrated([curve(), curve()])
    assert [judge(scaled(curve(), factor)).passed for factor in (1.00005, 1.0003)] == [True, False]


def test_values_round_zero_get_a_usable_band(calibrated):
    def reward(seed):
        gauss = random.Random(seed).gauss
        return {step: (step - 25) / 25 + gauss(0, 0.001) for step in range(1, 51)}

    _, judge = calibrated(map(reward, range(5)), "reward")
    assert all(judge(reward(seed)).passed for seed in range(10, 30))
    assert not judge({step: value + 0.05 for step, value in reward(9).items()}).passed
    _, judge = calibrated([flat(0.0), flat(0.0)], ZEROS)
    assert [judge(flat(0) | {9: count}).passed for count in (1, 50)] == [True, False]


@pytest.mark.parametrize(
    ("times", "width"), [((0.88, 0.94, 1.0, 1.06, 1.12), 0.43), ((0.98, 0.99, 1.0, 1.01, 1.3), 0.05)]
)
def test_a_timings_band_is_wider_than_its_tolerance_only_if_the_typical_run_needs_that(
    calibrated, times, width
):
    band, judge = calibrated([flat(time) | {1: 99 * time**9} for time in times], TIME)
    assert band.widths == {"median": width}
    assert [judge(flat(1 + width + more)).passed for more in (-0.01, 0.01)] == [True, False]


def test_no_band_lets_a_run_at_a_fraction_of_the_speed_pass(calibrated):
    band, judge = calibrated([flat(speed) for speed in (60, 100, 140)], "throughput")
    assert band.widths == {"median": 0.5}
    assert [judge(flat(speed)).passed for speed in (51, 49)] == [True, False]
    stored = golden_from(
        json.dumps({"throughput": entry(flat(100), noise={"runs": 5, "band": {"median": 1.6}})})
    )
    assert not compare(stored, run_of(flat(4), "throughput"), checks_of("throughput")).passed


def test_each_label_gets_its_own_width(calibrated):
    _, judge = calibrated([{"small": time, "mid": 10.0, "big": 99.0} for time in (0.9, 1.0, 1.1)], TIME)
    assert judge({"small": 1.3, "mid": 10.0, "big": 99.0}).passed
    assert judge({"small": 1.0, "mid": 10.0, "big": 110.0}).first_bad == "big"


def write_runs(*curves):
    return [
        write_jsonl(f"run{index}.jsonl", {LOSS: values, "accuracy": values})
        for index, values in enumerate(curves)
    ]


def test_the_command_writes_a_golden_that_compare_judges_by(cli, root):
    *runs, fresh, slower = write_runs(*map(noisy, range(4)), scaled(noisy(4), 1.01))
    outcome = cli("golden", "calibrate", *runs, "--output-path", "new/golden.json")
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.out.startswith("Wrote new/golden.json from 3 runs.")
    assert json.loads((root / "new/golden.json").read_text())[LOSS]["noise"]["runs"] == 3
    assert cli("compare", "new/golden.json", fresh).code == 0
    assert cli("compare", "new/golden.json", slower).out.count("FAILED") == 2


@pytest.mark.parametrize("others", [1, 2, 4])
def test_a_run_that_plainly_disagrees_is_named(cli, root, others):
    runs = write_runs(*map(noisy, range(others)), scaled(noisy(9), 1.03))
    outcome = cli("golden", "calibrate", *runs, "--output-path", "golden.json", "--metric", LOSS)
    assert outcome.code == 0
    assert outcome.err.startswith(f"warning: run{others}.jsonl disagrees with run")
    assert outcome.err.count("disagrees") == 1


def test_the_command_refuses_and_writes_nothing(cli, root):
    good, short, broken = write_runs(curve(), curve(9), curve() | {3: NAN})
    (root / "empty").touch()
    for runs, code, message in [
        ([good, f"./{good}"], 2, "each named once"),
        ([good, "absent"], 2, "cannot read it"),
        ([good, "empty"], 2, "found no metrics"),
        ([good, short], 1, "steps up to 9 in run1.jsonl"),
        ([good, broken], 1, "run2.jsonl: lm loss is NaN at step 3"),
    ]:
        outcome = cli("golden", "calibrate", *runs, "--output-path", "golden.json")
        assert (outcome.code, message in outcome.err) == (code, True), outcome.err
    assert not (root / "golden.json").exists()


@pytest.mark.slow
@needs_shared
def test_real_noise_passes_and_small_regressions_are_caught():
    failure_rates = runpy.run_path(str(REPO / "benchmarks/noise.py"))["failure_rates"]
    runs, alarms, drift, slower = failure_rates(
        json.loads((SHARED / "noise/families.json").read_text()).values()
    )
    assert runs == 181
    assert alarms <= 0.03
    assert drift >= 0.85
    assert slower >= 0.93


def test_a_spike_that_blinds_the_band_is_named(tmp_path):
    curves = [noisy(seed, lambda step: 0.0001, 1000) for seed in range(4)]
    curves[2][7] *= 1.3
    runs = [run_of(values, LOSS) for values in curves]
    made = refresh(tmp_path / "g.json", runs, checks_of(LOSS, approximate=True), {}, None, force=False)
    assert "will miss most bugs. repeat 3 strays most, at step 7." in made.warnings[-1]


@pytest.mark.parametrize("output", ["a.log", "settings.json"])
def test_the_command_overwrites_neither_a_run_nor_another_file(cli, root, output):
    line = "[PAX STATUS]: train_step() took 0.5 seconds.\n"
    for name in ("a.log", "b.log"):
        (root / name).write_text((line * 10 + "steps/sec: 2.0\n") * 2)
    (root / "settings.json").write_text('{"editor": "vi"}')
    before = (root / output).read_text()
    assert cli("golden", "calibrate", "a.log", "b.log", "--output-path", output).code == 1
    assert (root / output).read_text() == before
    assert cli("golden", "calibrate", "a.log", "b.log", "--output-path", output, "--force").code == 0
    assert list(json.loads((root / output).read_text())) == ["step-time"]
