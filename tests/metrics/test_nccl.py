import itertools

import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_measurements
from tests.metrics.samples import read, values_of

HEADER = (
    "#   size   count   type   redop   root   time   algbw   busbw #wrong   time   algbw   busbw #wrong\n"
)
PIECES = [
    "   4096   1024   float   sum   -1",
    "   10.5   4.00   7.00      0",
    "   11.5   3.00   6.00      0",
    "\n",
]
END = "# Avg bus bandwidth    : 6.5\n"
LABEL = "float sum 4096 B"


@pytest.mark.parametrize(
    "line",
    [
        "# Out of bounds values : 6 FAILED",
        "# Avg bus bandwidth    : 7.5 FAILED",
        " .. h1 pid 7: Test failure common.cu:401",
        "h1: Test timeout (30s) common.cu:523",
    ],
)
def test_a_log_that_reports_its_own_failure_gives_no_figures(saved, line):
    with pytest.raises(InputError, match="output:1: nccl-tests reports"):
        read_measurements(saved(f"{line}\n{END}"))


@pytest.mark.parametrize("cut", [1, 2, 3])
@pytest.mark.parametrize(
    "foreign",
    [
        "gpu01:41:41 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via P2P/IPC\n",
        "[2026-01-16 07:32:39] e1:41:41 [0] NCCL INFO 24 32 float channels # 1 2 3 4\nand 1 2 3 4 more\n",
        " 5 ranks are ready\n",
    ],
)
def test_a_line_printed_into_a_row_changes_nothing(saved, cut, foreign):
    clean = read(saved(HEADER + "".join(PIECES) + END))
    run = read_measurements(saved(HEADER + "".join([*PIECES[:cut], foreign, *PIECES[cut:]]) + END))
    assert (values_of(run), run.warnings) == (clean, ())


@pytest.mark.parametrize(
    "row",
    [
        PIECES[0] + PIECES[1] + "\n",
        PIECES[0] + PIECES[1] + "   11.5   3.\n00   6.00      0\n",
        PIECES[0] + "   10.5   4.00   7.gpu01 says hello\n00      0" + PIECES[2] + "\n",
        PIECES[0] + "   10.5   4.00gpu01 says hello\n   7.00      0" + PIECES[2] + "\n",
    ],
)
def test_a_row_that_stays_cut_is_named_and_gives_no_wrong_figure(saved, row):
    clean = read(saved(HEADER + "".join(PIECES) + END))
    run = read_measurements(saved(HEADER + row + END))
    assert "output:2: this row is cut" in run.warnings[0]
    assert all(values == clean[name] for name, values in values_of(run).items())


def test_old_tables_leave_the_reduction_blank(saved):
    log = HEADER + "".join(PIECES).replace("sum", "   ") + END
    assert read(saved(log), "in-place time") == {"in-place time": {"float 4096 B": 11.5}}


def test_one_slow_table_of_three_shows_in_any_order(saved):
    for order in itertools.permutations(["300", "300", "30"]):
        tables = (HEADER + "".join(PIECES).replace("7.00", speed) + END for speed in order)
        run = read_measurements(saved("".join(tables)))
        assert (run.series["busbw"].values, "'busbw' has several values" in run.warnings[0]) == (
            {LABEL: 210},
            True,
        )
