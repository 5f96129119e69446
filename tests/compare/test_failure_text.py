"""What each kind of failure says."""

from ci_gen.compare.verdict import Against, Verdict
from ci_gen.reports.verdict_text import failure_lines, headline
from tests.makers import NAN, TIME, flat, judged, without


def told(verdict):
    return [headline(Verdict((verdict,))), *failure_lines(verdict)]


def test_a_missing_step():
    assert told(judged([5, 4, 3], without({1: 5, 2: 4, 3: 3}, 2))) == [
        "lm loss has no value at step 2",
        "step   golden    actual   change",
        "   1        5         5       0%",
        "   2        4   missing            <-",
        "   3        3         3       0%",
    ]


def test_nan():
    assert told(judged([5, 4], [5, NAN]))[::3] == [
        "lm loss is NaN at step 2",
        "   2        4      NaN            <-",
    ]


def test_a_bound():
    assert told(judged([5], [5], rule="min: 1, max: 4.5")) == [
        "lm loss is out of bounds at step 1",
        "step   actual           allowed",
        "   1        5   >= 1 and <= 4.5   <-",
    ]


def test_a_median():
    verdict = judged(flat(2), flat(2.5), TIME)
    assert told(verdict) == [
        "iteration-time has a median 25% above the golden's",
        "         golden   actual   change   allowed",
        "median      2.0      2.5     +25%       +5%",
    ]
    assert (verdict.points[0].low, round(verdict.points[0].high, 6)) == (None, 2.1)


def test_a_steady_shift():
    band = {"runs": 3, "band": {"50": 0.1}, "shift": 0.002}
    assert told(judged(flat(200), flat(199), noise=band)) == [
        "lm loss stays 0.5% below the golden from step 26 on",
        "       golden   actual   change   allowed",
        "mean      200      199    -0.5%      0.2%",
    ]


def test_the_worst_finding_leads_and_the_column_says_what_was_expected():
    wrong, broken = judged([1], [2]), judged([1], [NAN], TIME)
    assert headline(Verdict((wrong, broken), repeat=2)) == "iteration-time is NaN at step 1"
    assert "full run" in failure_lines(wrong, Against.UNINTERRUPTED_RUN)[0]
    assert failure_lines(judged([1], [1])) == []
