import pytest

from ci_gen.base.errors import InputError
from ci_gen.base.schema import validate
from ci_gen.base.yamlfile import parse_yaml
from ci_gen.compare.checks import read_checks
from ci_gen.compare.kinds import MetricKind
from ci_gen.metrics.source import Source


def checks(text, *inherited):
    config = parse_yaml(text, "model_config.yaml")
    for key, definition in (("CHECKS", "checks"), ("METRICS", "metrics"), ("METRIC_SOURCE", "metric_source")):
        if key in config:
            validate(config[key], f"checks.json#/definitions/{definition}")
    return read_checks(config, [parse_yaml(layer, "ci-gen.yaml") for layer in inherited])


@pytest.mark.parametrize(
    ("text", "metrics"),
    [
        ("", ("lm loss", "num-zeros")),
        ("MODE: inference", ("generated_tokens", "logprobs")),
        ("METRICS: loss", ("loss",)),
        ("METRICS: [a, b, a]", ("a", "b")),
        ("METRICS: []", ()),
        ("METRICS:\nMODE: inference", ()),
        ("CHECKS: {accuracy: {min: 1}, '*loss': {outliers: 1}}", ("lm loss", "num-zeros", "accuracy")),
    ],
)
def test_which_metrics_are_judged(text, metrics):
    assert checks(text).metrics == metrics


@pytest.mark.parametrize(
    ("text", "approximate"),
    [
        ("", False),
        ("ENV_VARS: {NVTE_ALLOW_NONDETERMINISTIC_ALGO: 0}", False),
        ("ENV_VARS: {NVTE_ALLOW_NONDETERMINISTIC_ALGO: '1'}", True),
        ("ENV_VARS: {NON_DETERMINSTIC_RESULTS: 1}", True),
        ("DETERMINISTIC: false", True),
        ("DETERMINISTIC: true\nENV_VARS: {NON_DETERMINSTIC_RESULTS: 1}", False),
    ],
)
def test_determinism_switches(text, approximate):
    assert checks(text).approximate is approximate
    assert checks(text).rule("lm loss").exact is not approximate


def test_the_test_wins_over_the_recipe_and_the_project_key_by_key():
    rule = checks(
        "CHECKS: {lm loss: {abs_tol: 3}}",
        "'*': {rel_tol: 1%, outliers: 1, abs_tol: 1}",
        "lm loss: {outliers: 2}",
    ).rule("lm loss")
    assert (rule.exact, rule.rel_tol, rule.abs_tol, rule.outliers) == (False, 0.01, 3, 2)


def test_exactness_and_tolerances_displace_each_other():
    assert checks("CHECKS: {lm loss: {exact: true}}", "'*': {rel_tol: 1%}").rule("lm loss").exact
    assert not checks("CHECKS: {lm loss: {rel_tol: 1%}}", "'*': {exact: true}").rule("lm loss").exact
    loosened = checks("CHECKS: {lm loss: {exact: false}}").rule("lm loss")
    assert (loosened.exact, loosened.rel_tol) == (False, 0.05)


def test_a_name_wins_over_a_glob_in_the_same_file():
    both = checks("CHECKS: {lm loss: {rel_tol: 1%}, '*': {rel_tol: 0.02}}")
    assert (both.rule("lm loss").rel_tol, both.rule("num-zeros").rel_tol) == (0.01, 0.02)


def test_a_kind_can_be_set():
    rule = checks("CHECKS: {speed: {kind: throughput}}").rule("speed")
    assert (rule.better.value, rule.statistic.value, rule.exact) == ("higher", "median", False)


def test_megatron_speed_settings_reach_only_speed_metrics():
    perf = checks("TOLERANCE_PCT: 10\nENV_VARS: {THROUGHPUT_START_STEP: 7}\nDETERMINISTIC: no")
    assert (perf.rule("avg_latency_ms").rel_tol, perf.rule("throughput").warmup) == (0.1, 7)
    assert (perf.rule("lm loss").rel_tol, perf.rule("lm loss").warmup) == (0.05, None)


def test_a_source_is_read():
    source = checks("METRIC_SOURCE: {path: a/*.log, pattern: 'l=(?P<l>.*)', rename: {l: lm loss}}").source
    assert source == Source(None, "a/*.log", ("l=(?P<l>.*)",), (("l", "lm loss"),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("METRICS: [lm loss]\nCHECKS: {lm_loss: {rel_tol: 1%}}", "Did you mean 'lm loss'"),
        ("CHECKS: {lm loss: {rel_tol: 5}}", "percentage"),
        ("CHECKS: {lm loss: {rel_tol: -1%}}", "rel_tol"),
        ("CHECKS: {lm loss: {abs_tol: .nan}}", "must be a number"),
        ("CHECKS: {lm loss: {rtol: 0.1}}", "Did you mean 'rel_tol'"),
        ("CHECKS: {lm loss: {exact: true, abs_tol: 1}}", "exact and has a tolerance"),
        ("CHECKS: {lm loss: {golden: false}}", "no bound"),
        ("CHECKS: {lm loss: {min: 2, max: 1}}", "above its max"),
        ("TOLERANCE_PCT: ten", "Give a percentage"),
        ("ENV_VARS: {THROUGHPUT_START_STEP: -1}", "warm-up steps"),
        ("METRIC_SOURCE: {path: ../other/metrics.csv}", "not inside"),
        ("METRIC_SOURCE: {path: /tmp/metrics.csv}", "not inside"),
        ("METRIC_SOURCE: {path: logs/**.txt}", "whole part"),
        ("METRIC_SOURCE: {pattern: '(?P<loss'}", "pattern is invalid"),
        ("METRIC_SOURCE: {pattern: 'step (?P<step>.)'}", "captures no metric"),
        ("METRIC_SOURCE: {format: csv, pattern: '(?P<a>.)'}", "format and a pattern"),
    ],
)
def test_bad_settings_name_their_line(text, message):
    with pytest.raises(InputError, match=message) as caught:
        checks(text)
    assert str(caught.value).startswith(f"model_config.yaml:{text.count(chr(10)) + 1}: ")


def test_an_entry_that_sets_neither_leaves_exactness_and_tolerances_alone():
    rule = checks("DETERMINISTIC: no\nCHECKS: {lm loss: {warmup: 1}}", "'*': {exact: true}").rule("lm loss")
    assert (rule.exact, rule.kind) == (True, MetricKind.LOSS)
    rule = checks("CHECKS: {lm loss: {exact: false}}", "'*': {rel_tol: 90%}", "'*': {exact: true}").rule(
        "lm loss"
    )
    assert rule.rel_tol == 0.05
