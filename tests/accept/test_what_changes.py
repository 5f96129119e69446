"""Accept changes what was meant, says what it changes, and loses nothing."""

import json
import threading

import pytest

from ci_gen.cli.main import run
from ci_gen.golden.previous import lock_folder
from tests.makers import TIME, curve, entry, flat, scaled, write_jsonl
from tests.support import write_files

CASE, JOB = "test_cases/m/t", "m/t/dev/cpu"
GOLDEN = f"{CASE}/golden_values_dev.json"
RECIPE = """
    spec: {model: m, command: 'cp {test_case}$REPEAT.jsonl "$OUTPUT_PATH/metrics.jsonl"'}
    products: [{test_case: t, environment: dev, scope: mr, platforms: cpu}]
"""


@pytest.fixture
def measure(root, cli):
    """Runs a test that logs these values, one map for each repeat."""

    def launch(*repeats, config=""):
        model_config = f"METRICS: {json.dumps(list(repeats[0]))}\n{config}"
        write_files(root, {"recipes/r.yaml": RECIPE, f"{CASE}/model_config.yaml": model_config})
        for number, values in enumerate(repeats, 1):
            write_jsonl(f"t{number}.jsonl", values)
        return cli("launch", JOB, "--n-repeat", len(repeats))

    return launch


def record(root, by_metric):
    golden = {name: entry(values, precision="full") for name, values in by_metric.items()}
    write_files(root, {GOLDEN: json.dumps(golden)})


def stored(root, metric):
    return json.loads((root / GOLDEN).read_text())[metric]


def logged(loss=1, metric=TIME, value=100):
    return {"loss": scaled(curve(20), loss), metric: flat(value, 20)}


@pytest.mark.parametrize(("metric", "worse"), [(TIME, 104), ("throughput", 96), ("memory", 104)])
def test_what_passes_is_not_made_worse_unless_it_is_named(measure, cli, root, metric, worse):
    record(root, logged(metric=metric))
    before = stored(root, metric)
    assert measure(logged(2, metric, worse)).code == 1
    out = cli("golden", "accept").out
    assert "loss: +100% overall" in out and "(loss: exact)" in out
    assert f"{metric}: kept" in out and f"4% worse, and passes. To take that too: --metric {metric}" in out
    assert stored(root, metric) == before
    assert f"{metric}: {worse - 100:+}%" in cli("golden", "accept", "--metric", metric).out
    assert stored(root, metric)["values"]["9"] == worse


@pytest.mark.parametrize("time", [80, 120])
def test_a_time_that_is_far_better_or_red_is_taken(measure, cli, root, time):
    record(root, logged())
    measure(logged(2, value=time))
    assert f"{TIME}: {time - 100:+}% in the median" in cli("golden", "accept").out
    assert stored(root, TIME)["values"]["9"] == time


@pytest.mark.slow
def test_a_passing_time_gets_neither_stalls_nor_a_wider_band(measure, cli, root):
    record(root, logged())
    before = stored(root, TIME)
    measure(logged(2) | {TIME: flat(100, 20) | {9: 900}})
    assert "worse, and passes" in cli("golden", "accept").out
    measure(logged(3, value=90), logged(3, value=100))
    assert "its noise band would widen" in cli("golden", "accept").out
    assert stored(root, TIME) == before


def test_a_gain_in_some_steps_is_taken_without_the_losses_in_others(measure, cli, root):
    record(root, {"memory": [100, 100]})
    measure({"memory": [50, 104]})
    assert "only in part: it is 4% worse" in cli("golden", "accept", JOB).out
    assert stored(root, "memory")["values"] == {"1": 50, "2": 100}


def test_a_clear_gain_is_taken_without_a_wider_band(measure, cli, root):
    record(root, logged())
    measure(logged(value=84), logged(value=96))
    assert "only in part: its noise band would widen" in cli("golden", "accept", JOB).out
    assert stored(root, TIME)["values"]["9"] == 90 and "noise" not in stored(root, TIME)


@pytest.mark.slow
def test_naming_the_loss_leaves_a_slowdown_red(measure, cli, root):
    record(root, logged())
    measure(logged(2, value=150))
    typo = cli("golden", "accept", "--metric", "los")
    assert typo.code == 2 and "Did you mean 'loss'?" in typo.err
    assert f"{TIME}: left as it is" in cli("golden", "accept", "--metric", "loss").out
    assert f"{TIME} has a median 50% above" in measure(logged(2, value=150)).out


def test_a_loss_that_never_changes_is_warned_of(measure, cli):
    measure({"loss": flat(-1.0, 9), "lr": flat(1.0, 9)})
    out = cli("golden", "accept").out
    assert "lr: new (other: exact)" in out
    assert "warning: loss never changes: it is -1.0" in out and "lr never" not in out


@pytest.mark.slow
@pytest.mark.parametrize("factors", [(1, 2), (1, 1.0001, 1.0002, 1.01, 1.01)])
def test_a_band_that_a_diverged_repeat_blew_up_needs_force_and_is_then_named(measure, cli, root, factors):
    noisy = "DETERMINISTIC: false"
    measure(*({"loss": scaled(curve(20), factor)} for factor in factors), config=noisy)
    refused = cli("golden", "accept")
    assert refused.code == 1 and "the band of loss would be" in refused.err and not (root / GOLDEN).exists()
    assert cli("golden", "accept", "--force").code == 0
    green = measure({"loss": scaled(curve(20), sum(factors) / len(factors))}, config=noisy)
    is_wide = max(factors) > 1.1
    assert green.code == 0
    assert ("wide, and will miss most bugs" in green.out, "wide-band" in cli("lint").out) == (
        is_wide,
        is_wide,
    )


def test_a_test_that_is_noisy_in_every_repeat_is_warned_of_and_accepted(measure, cli):
    repeats = ({"loss": scaled(curve(20), factor)} for factor in (0.97, 0.99, 1.01, 1.03))
    measure(*repeats, config="DETERMINISTIC: false")
    accepted = cli("golden", "accept")
    assert accepted.code == 0 and "will miss most bugs" in accepted.out


def test_an_impossible_value_is_refused_until_its_kind_is_mended(measure, cli, root):
    record(root, logged())
    assert "intended?" not in measure(logged(value=0)).out
    assert "which no time can be" in cli("golden", "accept", "--force").err
    write_files(
        root, {f"{CASE}/model_config.yaml": f"METRICS: [{TIME}, loss]\nCHECKS: {{{TIME}: {{kind: other}}}}"}
    )
    assert cli("golden", "accept").code == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [({"against": "abc123"}, "compared with abc123"), ({"stopped": True}, "without --fail-fast")],
)
def test_a_result_that_was_not_for_a_golden_is_refused(measure, cli, root, change, words):
    measure(logged())
    (path,) = root.glob("results/*/result.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    refused = cli("golden", "accept", "--force")
    assert refused.code == 1 and words in refused.err and not (root / GOLDEN).exists()


@pytest.mark.parametrize("text", ['{"loss": [3, 2, 1]}', '{"step": 1, "loss": 3}\n{"step": 3, "loss": 1}\n'])
def test_a_golden_in_another_shape_is_rewritten_only_with_force(measure, cli, root, text):
    write_files(root, {GOLDEN: text})
    assert "differs from the golden at step 3" in measure({"loss": [3, 2, 0]}).out
    refused = cli("golden", "accept")
    assert refused.code == 1 and "shape" in refused.err and (root / GOLDEN).read_text() == text
    assert "rewritten in ci-gen's own shape" in cli("golden", "accept", "--force").out
    assert stored(root, "loss")["end_step"] == 3 and cli("compare", GOLDEN, "t1.jsonl").code == 0


def test_a_file_that_was_broken_since_the_run_is_not_replaced_silently(measure, cli, root):
    measure(logged())
    write_files(root, {GOLDEN: "<<<<<<< HEAD\n"})
    assert "merge conflict), so none of it is kept" in cli("golden", "accept").out


def test_an_accept_waits_for_another_and_keeps_what_that_one_wrote(measure, root, monkeypatch):
    import fcntl

    measure(logged())
    waiting, flock = threading.Event(), fcntl.flock
    second = threading.Thread(target=run, args=(["golden", "accept", "--metric", "loss"],))
    with lock_folder(root / CASE):
        monkeypatch.setattr(fcntl, "flock", lambda *how: waiting.set() or flock(*how))
        second.start()
        assert waiting.wait(60)
        write_files(root, {GOLDEN: json.dumps({TIME: entry(flat(7, 20))})})
    second.join()
    assert stored(root, TIME)["values"]["1"] == 7 and stored(root, "loss")


def test_only_goldens_that_there_is_reason_to_doubt_are_called_stale(measure, cli, root):
    record(root, logged())
    rows = "{test_case: [twin, other], environment: dev, scope: nightly, platforms: cpu}"
    rows += ", {test_case: t, environment: dev, scope: nightly, platforms: gpu}"
    files = {"recipes/n.yaml": f"spec: {{model: m, command: x}}\nproducts: [{rows}]"}
    for name, factor in (("twin", 1), ("other", 3)):
        files[f"test_cases/m/{name}/model_config.yaml"] = "METRICS: [loss]"
        files[f"test_cases/m/{name}/golden_values_dev.json"] = json.dumps(
            {"loss": entry(logged(factor)["loss"])}
        )
    write_files(root, files | {f"{CASE}/golden_values_dev_gpu.json": json.dumps({"loss": entry([5])})})
    measure(logged(2))
    out = cli("golden", "accept").out
    assert "2 goldens had no run here" in out and "other" not in out
    assert f"its numbers were those of {JOB}" in out and "(--scope nightly): the same test case" in out


def test_a_link_is_replaced_with_a_warning_and_what_it_led_to_stays(measure, cli, root):
    record(root, logged())
    shared = (root / GOLDEN).rename(root / "shared.json")
    (root / GOLDEN).symlink_to("../../../shared.json")
    before = shared.read_text()
    measure(logged(2))
    assert "takes the place of the link to ../../../shared.json" in cli("golden", "accept").out
    assert shared.read_text() == before and not (root / GOLDEN).is_symlink()


def test_a_run_that_was_red_for_ending_early_needs_force_or_another_length(measure, cli, root):
    words = "the run stops at step 20, but the test runs to step 100"
    assert measure(logged(), config="TRAIN_STEPS: 100").code == 1
    refused = cli("golden", "accept")
    assert refused.code == 1 and words in refused.err and not (root / GOLDEN).exists()
    forced = cli("golden", "accept", "--force", "--dry-run")
    assert forced.code == 0 and f"warning: {words}" in forced.out
    on_purpose = "METRICS: [loss]\nTRAIN_STEPS: 20"
    write_files(root, {f"{CASE}/model_config.yaml": on_purpose})
    accepted = cli("golden", "accept")
    assert accepted.code == 0 and "warning" not in accepted.out


def test_a_time_that_only_its_bounds_judge_is_not_made_worse_either(measure, cli, root):
    record(root, logged())
    measure(logged(2, value=200), config=f"CHECKS: {{{TIME}: {{golden: false, max: 500}}}}")
    assert f"{TIME}: kept" in cli("golden", "accept").out and stored(root, TIME)["values"]["9"] == 100


@pytest.mark.parametrize("time", [97, 93])
def test_a_lucky_time_does_not_come_along_with_other_changes(measure, cli, root, time):
    record(root, logged())
    measure(logged(2, value=time))
    assert "better, which may be luck" in cli("golden", "accept").out
    assert stored(root, TIME)["values"]["9"] == 100


@pytest.mark.parametrize(("time", "recorded"), [(97, 100), (93, 93)])
def test_a_clear_gain_is_taken_when_it_is_all_that_changed(measure, cli, root, time, recorded):
    record(root, logged())
    measure(logged(value=time))
    assert cli("golden", "accept", JOB).code == 0
    assert stored(root, TIME)["values"]["9"] == recorded
