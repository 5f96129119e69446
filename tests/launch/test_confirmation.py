"""A timing is the median of its repeats, and a job is run again before a timing alone fails it."""

import json

import pytest

from tests.makers import entry, flat
from tests.projects import GOLDEN, make_project, result
from tests.projects import flat as one_line
from tests.support import commit_all, write_files

# Each run takes the next of $TIMES, which may also be a fault or a crash.
TRAINER = r"""
echo >> ../runs
time=$(cut -d' ' -f"$(wc -l < ../runs)" <<< "$TIMES ")
[[ $time != fault ]] || { echo "uncorrectable ECC error"; exit 1; }
[[ $time != hang ]] || { echo "Watchdog caught collective operation timeout"; exit 1; }
[[ $time != crash ]] || exit 1
for step in {1..10}; do
  echo "{\"step\": $step, \"loss\": ${LOSS:-1}, \"step_time\": $time}"
done > "$OUTPUT_PATH/metrics.jsonl"
"""


@pytest.fixture
def launch(root, cli, monkeypatch):
    """Launches with these times, and gives the exit code and the number of runs."""
    make_project(root, "METRICS: [loss, step_time]")
    golden = {"loss": entry(flat(1, 10)), "step_time": entry(flat(100, 10))}
    write_files(
        root, {"train.sh": TRAINER.replace("../runs", f"'{root.parent}/runs'"), GOLDEN: json.dumps(golden)}
    )

    def run(times, *flags):
        monkeypatch.setenv("TIMES", times)
        (root.parent / "runs").write_text("")
        run.outcome = cli("launch", *flags)
        return run.outcome.code, len((root.parent / "runs").read_text())

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "repeats", "code", "runs"),
    [
        ("104", 1, 0, 1),
        ("120 100 101", 1, 0, 3),
        ("106 100 120", 1, 1, 3),
        ("120 110", 1, 1, 2),
        ("120 100 100 100", 2, 0, 4),
        ("100 300 100", 3, 0, 3),
        ("110 100 110", 3, 1, 3),
        ("120 fault 100 100", 1, 0, 4),
        ("120 crash", 1, 3, 2),
    ],
)
def test_the_median_decides(launch, times, repeats, code, runs):
    assert launch(times, "--n-repeat", repeats) == (code, runs)


@pytest.mark.slow
def test_it_says_what_the_confirmation_cost_also_when_judged_again(launch, cli):
    launch("120 100 101")
    for text in (
        launch.outcome.out,
        cli("report", "--format", "markdown").out,
        cli("launch", "--judge-again").out,
    ):
        assert "2 more repeats, which took" in one_line(text)


def test_wrong_numbers_are_not_run_again(launch, monkeypatch):
    monkeypatch.setenv("LOSS", "2")
    assert launch("120") == (1, 1)


@pytest.mark.slow
def test_the_median_run_becomes_the_golden_and_calibrates_nothing(launch, cli, root):
    assert launch("150 100 120") == (1, 3) and cli("golden", "accept").code == 0
    recorded = json.loads((root / GOLDEN).read_text())["step_time"]
    assert recorded["values"]["9"] == 120 and "noise" not in recorded


@pytest.mark.slow
def test_both_sides_run_again_under_against(launch, root):
    commit_all(root)
    write_files(root, {"note.txt": ""})
    assert launch("100 120 100 100 100 100", "--against", "main") == (0, 6)


@pytest.mark.slow
def test_a_pass_on_a_retry_says_so_wherever_it_is_shown(launch, cli):
    assert launch("hang 100") == (0, 2)
    for name in ("terminal", "markdown", "junit", "html"):
        assert "a retry after a hang" in one_line(cli("report", "--format", name).out), name


@pytest.mark.slow
def test_a_collective_that_times_out_twice_is_the_codes_fault(launch, root):
    assert launch("hang hang 100") == (3, 2)
    assert (result(root)["status"], result(root)["cause"]) == ("crashed", "hang")
