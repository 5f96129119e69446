import json

import pytest

from ci_gen.base import limits
from tests.makers import (
    LOSS,
    MEMORY,
    NAN,
    TIME,
    ZEROS,
    curve,
    entry,
    flat,
    scaled,
    write_json,
    write_jsonl,
)
from tests.support import write_files

VALUES = {LOSS: curve(), ZEROS: flat(7), TIME: flat(0.5), MEMORY: flat(1e9)}


@pytest.fixture
def compare(cli, root):
    write_json("golden.json", {name: entry(values) for name, values in VALUES.items()})
    return lambda changes, *options: cli(
        "compare", "golden.json", write_jsonl("run.jsonl", VALUES | changes), *options
    )


def test_a_matching_run_passes_on_every_known_metric(compare):
    outcome = compare({})
    assert outcome.code == 0
    assert [line.split()[0] for line in outcome.out.splitlines()] == ["passed"] * 4


def test_a_failure_names_the_metric_and_shows_its_first_bad_step(compare):
    outcome = compare({LOSS: curve() | {31: 11.6, 40: 12}}, "--approximate", "--metric", LOSS)
    assert outcome.code == 1
    assert outcome.out.splitlines()[:5] == [
        "FAILED lm loss is too far from the golden at step 31 (loss: within 5%, uncalibrated)",
        "    step     golden     actual   change   allowed",
        "      30   10.96298   10.96298       0%        5%",
        "      31   10.96175   11.60000    +5.8%        5%   <- first of 2",
        "      32   10.96051   10.96051       0%        5%",
    ]


def test_the_table_shows_the_smallest_difference(cli, root):
    write_json("golden.json", {LOSS: entry([2.1234567891, 1.0])})
    outcome = cli("compare", "golden.json", write_jsonl("run.jsonl", {LOSS: [2.1234567892, 1.0]}))
    assert "2.1234567891   2.1234567892   +4.7e-09%" in outcome.out


def test_a_slow_median_is_shown_as_one_row(compare):
    assert "median   0.5000   0.5251   +5.02%       +5%" in compare({TIME: flat(0.5251)}).out


def test_only_the_failing_metric_is_blamed(compare):
    failed = [line for line in compare({LOSS: scaled(curve(), 2)}).out.splitlines() if "FAILED" in line]
    assert [line.partition(":")[0] for line in failed] == ["FAILED lm loss differs from the golden at step 1"]


def test_json_gives_the_same_facts_and_is_valid_even_with_nan(compare):
    outcome = compare({LOSS: curve() | {31: NAN}, MEMORY: flat(2e9)}, "--format", "json")
    report = json.loads(outcome.out, parse_constant=pytest.fail)
    assert (outcome.code, report["passed"], report["summary"]) == (1, False, "lm loss is NaN at step 31")
    findings = {metric["metric"]: (metric["finding"], metric["first_bad"]) for metric in report["metrics"]}
    assert findings == {
        LOSS: ("not_finite", 31),
        ZEROS: ("match", None),
        TIME: ("match", None),
        MEMORY: ("mismatch", 1),
    }


def test_a_model_config_chooses_metrics_and_rules_and_flags_beat_it(compare, root):
    write_files(root, {"model_config.yaml": "METRICS: [lm loss]\nCHECKS: {lm loss: {rel_tol: 1%}}\n"})
    changes = {LOSS: scaled(curve(), 1.009), TIME: flat(9)}
    assert compare(changes, "--model-config", "model_config.yaml").code == 0
    assert compare(changes, "--model-config", "model_config.yaml", "--metric", TIME).code == 1


def test_loss_and_zeros_are_judged_in_rl_tests_too(compare, root):
    write_files(root, {"rl.yaml": "MODE: rl\nTEST_TYPE: frozen-start\nMETRICS: [lm loss, num-zeros]\n"})
    assert compare({}, "--model-config", "rl.yaml").code == 0
    assert compare({LOSS: scaled(curve(), 1000)}, "--model-config", "rl.yaml").code == 1
    assert compare({ZEROS: flat(7000)}, "--model-config", "rl.yaml").code == 1


@pytest.mark.parametrize("config", ["METRICS: []\n", "MODE: inference\nTEST_TYPE: frozen-start\nMETRICS:\n"])
def test_empty_metrics_are_bad_input(compare, root, config):
    write_files(root, {"model_config.yaml": config})
    outcome = compare({}, "--model-config", "model_config.yaml")
    assert (outcome.code, "METRICS is empty" in outcome.err) == (2, True)


def test_an_unknown_metric_fails_with_a_suggestion(compare):
    outcome = compare({}, "--metric", "lm-loss")
    assert (outcome.code, "Did you mean 'lm loss'?" in outcome.out) == (1, True)


def test_what_is_not_judged_is_named_and_any_name_can_be(cli, root):
    run = write_jsonl("run.jsonl", {LOSS: [1], "grad-norm": [2], "forward-send-time": [2]})
    write_json("golden.json", {name: entry([1]) for name in (LOSS, "grad-norm", "forward-send-time")})
    assert "--metric: grad-norm, forward-send-time" in cli("compare", "golden.json", run).out
    assert cli("compare", "golden.json", run, "--metric", "grad-norm").code == 1
    assert cli("compare", write_json("only.json", {"grad-norm": entry([1])}), run).code == 1


def test_padding_in_the_actual_file_is_a_missing_step(cli, root):
    golden, actual = (
        write_json(name, {LOSS: entry([1, value, 3])}) for name, value in (("g", 2), ("a", "nan"))
    )
    assert "has no value at step 2" in cli("compare", golden, actual).out


@pytest.mark.parametrize("content", [b"", b"{}", b"\n"])
def test_an_empty_run_fails(compare, cli, root, content):
    (root / "empty").write_bytes(content)
    assert cli("compare", "golden.json", "empty").code == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read it"),
        ("", "the golden is empty"),
        ("{}", "the golden is empty"),
        ("[1, 2]", "expected a JSON object"),
        ('{"lm loss": "high"}', "no values in a known form"),
        ('{"lm loss": {"values": 3}}', "no map or list of 'values'"),
        ('{"lm loss": {"values": {"1": [1]}}}', "a list at step 1"),
        ('{"lm loss": {"values": {"1": "1,5"}}}', "'1,5' at step 1"),
        ('{"lm loss": {"values": {"1": true}}}', "not a number"),
        ('{"lm loss": {"values": {"1": Infinity}}}', "not finite"),
        ('{"lm loss": {"values": {"one": 1}}}', "not a whole number"),
        ('{"lm loss": {"values": {"1": 1, "1": 2}}}', "'1' is given twice"),
        ('{"lm loss": {"values": {"1": 1, "01": 2}}}', "lists a step twice"),
        ('{"lm loss": {"values": [1], "step_interval": 0}}', "step_interval of at least 1"),
        ('{"lm loss": {"values": [1], "precision": -3}}', "precision"),
        ('{"lm loss": {"values": [1], "noise": {"runs": 2}}}', "without a 'band'"),
        ('{"lm loss": {"values": [1], "noise": {"runs": 0, "band": {"1": 1}}}}', "from no runs"),
        ('{"lm loss": {"values": [1], "noise": {"runs": 2, "band": {"1": NaN}}}}', "nan in its noise band"),
        (
            '{"lm loss": {"values": [1], "noise": {"runs": 2, "band": {"1": Infinity}}}}',
            "inf in its noise band",
        ),
        ('{"lm loss": {\n"values": [1,]}}', "bad.json:2: JSON allows no comma"),
        ('{\n// new\n"lm loss": {}}', "bad.json:2: JSON allows no comments"),
        ("{'lm loss': 1}", "double quotes"),
        ('{"lm loss": {"values": [1', "ends too early"),
        ('{\n<<<<<<< HEAD\n"a": 1}', "bad.json:2: the file has an unresolved merge conflict"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        pytest.param('{"a":' * 200_000, "nested deeper than the limit", id="deep"),
        pytest.param('{"lm loss": {"values": [' + "9" * 400 + "]}}", "not finite", id="long number"),
    ],
)
def test_an_unusable_golden_is_bad_input(cli, root, text, message):
    if text is not None:
        (root / "bad.json").write_text(text)
    outcome = cli("compare", "bad.json", write_jsonl("run.jsonl", {LOSS: [1]}))
    assert (outcome.code, outcome.err.startswith("bad.json"), message in outcome.err) == (2, True, True), (
        outcome.err
    )


@pytest.mark.slow
def test_a_golden_over_the_size_limit_is_refused(cli, root):
    with open("big.json", "wb") as file:
        file.truncate(limits.JSON_BYTES + 1)
    assert "larger than the limit of 64 MiB" in cli("compare", "big.json", "big.json").err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_saved_on_windows_give_the_same_verdict(compare, cli, root, encoding):
    clean = compare({LOSS: curve() | {9: 1}})
    for path in (root / "golden.json", root / "run.jsonl"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert cli("compare", "golden.json", "run.jsonl") == clean


def test_a_golden_of_two_columns_needs_its_metrics_name(cli, root):
    (root / "losses.txt").write_text("1 2.5\n2 2.0\n")
    (root / "run.csv").write_text("step,loss\n1,2.5\n2,2.0\n")
    outcome = cli("compare", "losses.txt", "run.csv")
    assert (outcome.code, "--metric. The run has: loss." in outcome.err) == (2, True)
    assert cli("compare", "losses.txt", "run.csv", "--metric", "loss").code == 0


def test_a_null_in_a_golden_list_keeps_its_place(cli, root):
    (root / "golden.json").write_text('{"loss": [3, null, 1], "version": "1.2"}')
    (root / "run.csv").write_text("step,loss\n1,3\n2,9\n3,1\n")
    outcome = cli("compare", "golden.json", "run.csv")
    assert (outcome.code, "Left out 1 step" in outcome.out, "version" in outcome.out) == (0, True, False)


@pytest.mark.parametrize("sizes", [(1, 2), (1, 8, 32), (1, 2, 4, 8)])
def test_batch_sizes_beside_a_loss_are_not_taken_for_warm_up_steps(root, cli, sizes):
    def saved(name, first):
        records = {size: {"throughput": first if size == 1 else 9, "loss": 2} for size in sizes}
        (root / name).write_text(json.dumps(records))
        return name

    assert [cli("compare", saved("g.json", 5), saved("r.json", first)).code for first in (5, 1)] == [0, 1]


def test_a_line_that_recalls_an_earlier_step_is_no_restart(root, cli):
    (root / "g.json").write_text('{"loss": {"values": {"1": 2.1, "2": 2.2, "3": 2.3}}}')
    (root / "log").write_text("".join(f"step {n} loss 2.{n} (best: step 1 loss 2.1)\n" for n in (1, 2, 3)))
    (root / "m.yaml").write_text(
        r"{METRICS: [loss], METRIC_SOURCE: {pattern: 'step (?P<step>\d+) loss (?P<loss>[\d.]+)'}}"
    )
    assert cli("compare", "g.json", "log", "--model-config", "m.yaml").code == 0


def test_a_golden_by_step_may_have_a_block_of_other_facts(root, cli):
    (root / "g.json").write_text('{"loss": {"1": 2, "2": 1}, "meta": {"commit": "abc"}}')
    for last, code in ((1, 0), (3, 1)):
        (root / "r.jsonl").write_text(f'{{"step": 1, "loss": 2}}\n{{"step": 2, "loss": {last}}}\n')
        assert cli("compare", "g.json", "r.jsonl").code == code


def test_a_trainers_own_state_that_ends_before_its_last_checkpoint_does_not_hide_that(root, cli):
    for folder, steps, loss in (("d", 5, 1), ("d/checkpoint-10", 10, 2)):
        state = {
            "global_step": steps,
            "log_history": [{"step": n, "loss": loss} for n in range(1, steps + 1)],
        }
        (root / folder).mkdir()
        (root / folder / "trainer_state.json").write_text(json.dumps(state))
    assert "checkpoint-10" in cli("metrics", "d").text


def test_a_pattern_with_no_step_does_not_skip_a_nan(root, cli):
    (root / "log").write_text("loss=1.0;\nloss=tensor(nan);\nloss=0.1;\n")
    assert "would match but for a NaN" in cli("metrics", "log", "--pattern", "loss=(?P<loss>[0-9.]+);").text
