import copy
import json

import pytest

from tests.makers import NAN, write_json

REQUEST = {
    "input_prompt": "say it",
    "generated_text": "hello world",
    "generated_tokens": [5, 6, 7],
    "logprobs": [-1.0, -2.0, -3.0],
    "latency": 0.5,
    "top_n_logprobs": None,
    "routing_indices": [[[1, 2], [3, 4]], [[5, 6], [7, 8]], [[1, 3], [2, 4]]],
}
OUTPUT = {
    "0": REQUEST,
    "1": REQUEST,
    "throughput": [1.0, 100.0, 101.0, 99.0],
    "mem-max-allocated-bytes": 1000,
}
BATCH = {"batch_size": 8, "dataset": "synthetic", "throughput_tok_per_sec": 100.0, "avg_latency_ms": 50.0}
RESULTS = {"batch_8": BATCH, "batch_32": BATCH}


def changed(base, label=None, **fields):
    data = {key: copy.deepcopy(value) for key, value in base.items()}
    target = data[label] if label else data
    target.update(fields)
    for name in [name for name, value in fields.items() if value is None]:
        del target[name]
    return data


@pytest.fixture
def compare(cli, root):
    def run(golden, actual, *options):
        return cli("compare", write_json("golden.json", golden), write_json("actual.json", actual), *options)

    return run


@pytest.mark.parametrize(
    "actual",
    [
        OUTPUT,
        changed(OUTPUT, "1", logprobs=[-1.001, -1.999, -3.0], latency=99),
        changed(OUTPUT, "1", routing_indices=[[[2, 1], [4, 3]], [[5, 6], [7, 8]], [[1, 3], [2, 4]]]),
        changed(OUTPUT, throughput=[0.0, 95.0, 95.0, 95.0]),
        changed(OUTPUT, throughput=[130.0] * 4),
    ],
)
def test_inference_that_agrees_passes(compare, actual):
    assert compare(OUTPUT, actual).code == 0


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        (
            changed(OUTPUT, "1", generated_text="h"),
            "generated_text differs from the golden for request 1, character 1",
        ),
        (changed(OUTPUT, "1", generated_text="hello world!"), "request 1, character 11"),
        (changed(OUTPUT, "1", generated_text="hello aorld"), "request 1, character 6"),
        (changed(OUTPUT, "0", generated_tokens=[5, 6, 8]), "differs from the golden for request 0, token 2"),
        (changed(OUTPUT, "0", generated_tokens=[4, 6, 7]), "request 0, token 0"),
        (changed(OUTPUT, "0", generated_tokens=[5, 6]), "2 values"),
        (changed(OUTPUT, "0", generated_tokens=[5, 6, 7, 8]), "4 values"),
        (changed(OUTPUT, "0", generated_tokens=5), "generated_tokens differs"),
        (changed(OUTPUT, "0", generated_text=[5]), "generated_text differs"),
        (changed(OUTPUT, "0", routing_indices=5), "routing_indices differs"),
        (
            changed(OUTPUT, "0", logprobs=[-1.0, -2.0011, -3.0]),
            "logprobs is too far from the golden for request 0",
        ),
        (changed(OUTPUT, "0", logprobs=[-1.0, NAN, -3.0]), "logprobs holds NaN or infinity for request 0"),
        (changed(OUTPUT, "0", logprobs=None), "logprobs has no value for request 0"),
        (changed(OUTPUT, "0", routing_indices=[[[1, 2], [3, 4]], [[5, 6], [7, 9]]]), "token 1, layer 1"),
        (changed(OUTPUT, "0", routing_indices=[[[0, 2], [3, 4]]]), "token 0, layer 0"),
        (changed(OUTPUT, "0", routing_indices=REQUEST["routing_indices"][:2]), "request 0, token 2"),
        (changed(OUTPUT, "0", routing_indices=[[[1, 2], [3, 4], [5, 6]]]), "3 layers"),
        (changed(OUTPUT, **{"1": None}), "has no value for request 1"),
        (changed(OUTPUT, **{"2": REQUEST}), "has request 2, which the golden lacks"),
        (changed(OUTPUT, throughput=[900.0, 94.9, 94.0, 200.0]), "throughput is too far below the golden"),
        (changed(OUTPUT, throughput=[0.0] * 4), "throughput is 0, which no throughput can be"),
        (changed(OUTPUT, **{"mem-max-allocated-bytes": 1051}), "mem-max-allocated-bytes is too far above"),
    ],
)
def test_inference_that_differs_fails_and_says_where(compare, actual, message):
    outcome = compare(OUTPUT, actual)
    assert (outcome.code, message in outcome.out) == (1, True), outcome.text


@pytest.mark.parametrize(("metric", "empty"), [("generated_text", ""), ("generated_tokens", [])])
def test_an_output_that_is_empty_on_both_sides_is_no_match(compare, metric, empty):
    output = {"0": REQUEST | {metric: empty}}
    outcome = compare(output, output, "--metric", metric)
    assert (outcome.code, "so nothing was compared" in outcome.out) == (1, True)


def test_the_first_throughput_sample_is_warm_up(compare):
    golden = changed(OUTPUT, throughput=[1.0, 100.0, 200.0])
    assert compare(golden, changed(OUTPUT, throughput=[1.0, 100.0, 200.0])).code == 0
    assert compare(golden, changed(OUTPUT, throughput=[900.0, 50.0, 200.0])).code == 1
    assert compare(changed(OUTPUT, throughput=[100.0]), changed(OUTPUT, throughput=[90.0])).code == 1


def test_sampled_routing_is_held_against_the_same_tokens_of_the_run(compare):
    sample = {"routing_indices": [[[1, 3], [2, 4]]], "routing_indices_token_indices": [2]}
    golden = changed(OUTPUT, "0", **sample)
    assert compare(golden, OUTPUT).code == 0
    assert compare(golden, golden).code == 0
    assert compare(changed(golden, "0", routing_indices_token_indices=[1]), OUTPUT).code == 1
    assert compare(changed(golden, "0", routing_indices_token_indices=[1, 2]), OUTPUT).code == 2


def test_one_flat_request_and_json_encoded_twice_are_read(compare):
    assert compare({"id": "0", **REQUEST}, json.dumps({"0": REQUEST})).code == 0
    assert compare({"id": "0", **REQUEST}, {"0": REQUEST | {"generated_text": "no"}}).code == 1


def test_text_that_reads_as_a_number_is_text(compare):
    assert compare({"0": {"generated_text": "nan"}}, {"0": {"generated_text": "nan"}}).code == 0
    assert compare({"0": {"generated_text": "1.0"}}, {"0": {"generated_text": "1"}}).code == 1


@pytest.mark.parametrize("metric", ["throughput", "logprobs", "lifetime_prefill_token_count"])
def test_a_metric_that_the_golden_lacks_fails(compare, metric):
    outcome = compare(
        {"0": {"generated_tokens": [5, 6, 7]}},
        OUTPUT | {"lifetime_prefill_token_count": 3},
        "--metric",
        metric,
    )
    assert (outcome.code, outcome.out) == (1, f"FAILED {metric} is missing from the golden\n")


def test_a_golden_with_no_requests_or_no_tokens_cannot_pass(compare):
    assert compare({"throughput": [1.0, 2.0]}, OUTPUT).code == 1
    empty = {"0": {"generated_tokens": []}}
    assert "nothing was compared" in compare(empty, empty).out
    assert compare(empty, empty).code == 1


@pytest.mark.parametrize(
    ("actual", "code"),
    [
        (RESULTS, 0),
        (changed(RESULTS, "batch_8", throughput_tok_per_sec=121.0, avg_latency_ms=52.5), 0),
        (changed(RESULTS, "batch_8", throughput_tok_per_sec=94.9), 1),
        (changed(RESULTS, "batch_32", avg_latency_ms=52.6), 1),
        (changed(RESULTS, "batch_8", throughput_tok_per_sec=NAN), 1),
        (changed(RESULTS, "batch_8", avg_latency_ms=None), 1),
        (changed(RESULTS, batch_32=None), 1),
    ],
)
def test_perf_results_against_their_platforms_baseline(compare, actual, code):
    baselines = {"gb200": changed(RESULTS, "batch_8", throughput_tok_per_sec=900.0), "h100": RESULTS}
    assert compare(baselines, actual, "--platform", "dgx_h100").code == code


def test_a_missing_or_empty_baseline_is_bad_input(compare):
    baselines = {"h100": RESULTS, "gb200": {}}
    for options, message in [
        ((), "Choose with --platform: h100, gb200"),
        (("--platform", "dgx_a100"), "no baseline for 'dgx_a100'"),
        (("--platform", "gh100"), "no baseline for 'gh100'"),
        (("--platform", "dgx_gb200"), "the golden is empty"),
    ]:
        outcome = compare(baselines, RESULTS, *options)
        assert (outcome.code, message in outcome.err) == (2, True)


def test_a_baseline_of_zero_is_judged_like_any_other(compare):
    zero = changed(RESULTS, "batch_8", avg_latency_ms=0, throughput_tok_per_sec=0)
    assert compare({"h100": zero}, zero).code == 0
    assert compare({"h100": zero}, RESULTS).code == 1
