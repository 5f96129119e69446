"""ci-gen's contract tests, and some of the back end's own, against the Grid Engine that qsub reaches."""

import shutil

import pytest

from ci_gen.api.clusters import InputError, Rejected
from ci_gen.testing.clusters import ClusterContract


@pytest.mark.skipif(not shutil.which("qsub"), reason="Grid Engine is not installed")
class TestGridEngine(ClusterContract):
    settings = {"type": "gridengine"}  # noqa: RUF012

    def test_a_job_that_no_queue_can_run_is_rejected(self, driver):
        with pytest.raises(Rejected):
            driver.submit(driver.request("true", gpus=1000))

    def test_a_request_can_be_tried_without_running_it(self, driver):
        request = driver.request("true")
        assert driver.backend.check_request(request, driver.backend.render(request))
        assert driver.backend.find(request.job) is None

    def test_a_job_on_several_nodes_is_refused(self, driver):
        with pytest.raises(InputError, match="one node"):
            driver.backend.render(driver.request("true", nodes=2))
