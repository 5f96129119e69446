import pytest

from ci_gen.base.errors import InputError
from ci_gen.metrics.read import read_measurements


@pytest.mark.parametrize(
    "line", ["# Out of bounds values : 6 FAILED", " .. h1 pid 7: Test failure common.cu:401"]
)
def test_a_log_that_reports_its_own_failure_gives_no_figures(tmp_path, line):
    log = tmp_path / "nccl.log"
    log.write_text(f"{line}\n# Avg bus bandwidth    : 111.111\n")
    with pytest.raises(InputError, match="nccl-tests reports"):
        read_measurements(log)
