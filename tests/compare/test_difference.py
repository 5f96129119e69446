import json
import runpy

import pytest

from ci_gen.compare.difference import Shape
from tests.makers import flat, judged
from tests.support import REPO, SHARED, needs_shared


def changed(change, start=1):
    return {step: 10 + (change(step) if step >= start else 0) for step in flat(10)}


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (changed(lambda step: (-1) ** step * 1e-4), "above and below, by up to 0.001%, from the first step"),
        (changed(lambda step: 0.01, 31), "steadily above, typically by 0.1%, from step 31"),
        (changed(lambda step: -1e-4 * step), "steadily below, typically by 0.038%, from the first step"),
        (
            changed(lambda step: 5 if step == 40 else (-1) ** step * 1e-4, 2),
            "above and below, by up to 50%, from step 2",
        ),
        (changed(lambda step: 1 if step < 9 else 0), "above and below, by up to 10%, from the first step"),
    ],
)
def test_a_failure_says_how_the_curves_differ(run, words):
    assert judged(flat(10), run).summary.endswith(f": {words}")


def test_a_few_steps_tell_nothing():
    verdict = judged(flat(10), changed(lambda step: 1, 48))
    assert (verdict.difference.shape, verdict.summary) == (Shape.FEW, "differs from the golden at step 48")


def test_the_goldens_rounding_is_no_difference():
    assert judged(flat(10), changed(lambda step: 1e-6 if step < 20 else 1)).difference.begins == 20


def test_a_difference_may_begin_before_the_first_step_that_fails():
    verdict = judged(flat(10), changed(lambda step: step / 1000, 5), rule="rel_tol: 0.3%")
    assert (verdict.first_bad, verdict.difference.begins) == (31, 5)


@needs_shared
def test_real_noise_reads_as_scatter_and_a_drift_as_a_shift():
    shape_rates = runpy.run_path(str(REPO / "benchmarks/noise.py"))["shape_rates"]
    pairs, scatter, steady = shape_rates(json.loads((SHARED / "noise/families.json").read_text()).values())
    assert pairs == 125 and scatter >= 0.88 and steady >= 0.95
