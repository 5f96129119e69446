"""Jobs that a real controller has forgotten by the time that a launcher asks for them."""

import pytest

from tests.clusters.beds.slurm import slurm_bed
from tests.clusters.harness import until

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("accounting")]


def let_it_end_unwatched(bed, project, body, env):
    project.write("type: slurm", f"hold; {body}").launch(**env).wait_for("holding").kill()
    project.go()
    until(lambda: not bed.jobs())


def test_accounting_gives_the_verdict(accounting_slurm, project):
    let_it_end_unwatched(accounting_slurm, project, "exit 7", {})
    (project.folder / "attempt-1/.exit-code").unlink()
    project.launch().exits(3)
    assert project.outcome == ["crashed", "application_error"]
    assert project.result["attempts"][0]["nodes"] == ["a1"]
    assert len(accounting_slurm.calls("sbatch")) == 1


def test_without_accounting_the_jobs_own_traces_give_the_verdict(project):
    with slurm_bed(min_job_age=2) as bed:
        let_it_end_unwatched(bed, project, "train", bed.env)
        project.launch(**bed.env).exits(0)
        assert "accounting storage is disabled" in bed.attempt("sacct").stderr
        assert (project.outcome, len(bed.calls("sbatch"))) == (["passed", "completed"], 1)
