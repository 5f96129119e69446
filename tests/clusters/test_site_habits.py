"""A site's habits, on real Slurm."""

import shutil

import pytest

from tests.support import write_files

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("slurm")]


def wrap(project, monkeypatch, program, script):
    """Puts a script before the program on PATH. $real is the program."""
    folder = project.traces / "bin"
    write_files(folder, {program: f"#!/bin/bash\nreal={shutil.which(program)}\n{script}"})
    (folder / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def test_a_sites_script_a_nested_srun_and_lightnings_check_all_work(slurm, project):
    write_files(project.root, {"site.sh": "unalias python 2>/dev/null\nset -u\nexport SITE=ready"})
    body = '[ "$SITE $SLURM_JOB_NAME" = "ready interactive" ] && srun true && train'
    project.write(f"type: slurm, setup: ['source \"{project.root}/site.sh\"']", body).launch().exits(0)


def test_srun_in_a_job_of_several_tasks_is_refused_or_fails_at_once(slurm, project):
    assert (
        "srun cannot be used" in project.write("type: slurm", "srun true", "nodes: 2").launch().exits(3).text
    )
    recipe = project.root / "recipes/toy.yaml"
    recipe.write_text(recipe.read_text().replace("bash train.sh", "srun bash train.sh"))
    assert "calls srun" in project.launch().exits(2).text


def test_files_that_show_late_are_waited_for(slurm, project, monkeypatch):
    hide = """
        said=$($real "$@") || exit
        if [[ $said == *COMPLETED* ]] && mkdir "$HIDDEN" 2>/dev/null; then
          file=$(find "$RESULTS" -name metrics.jsonl); mv "$file" "$HIDDEN/file"
          (sleep 2; mv "$HIDDEN/file" "$file") >/dev/null 2>&1 &
        fi
        echo "$said"
    """
    wrap(project, monkeypatch, "squeue", hide)
    project.write("type: slurm").launch(
        HIDDEN=str(project.traces / "late"), RESULTS=str(project.folder)
    ).exits(0)
    assert (project.traces / "late").exists() and project.outcome == ["passed", "completed"]


@pytest.mark.parametrize(
    ("queue_timeout", "outcome"),
    [("5m", ["passed", "completed"]), ("1s", ["cluster_fault", "queue_timeout"])],
)
def test_a_limit_on_submitted_jobs_is_a_queue_and_no_outage(
    slurm, project, monkeypatch, queue_timeout, outcome
):
    refuse = 'echo >> "$COUNT"; (($(wc -l < "$COUNT") > 8)) && exec $real "$@"; echo QOSMaxSubmitJobPerUserLimit >&2; exit 1'
    wrap(project, monkeypatch, "sbatch", refuse)
    project.write(f"type: slurm, outage_timeout: 1s, retries: 0, queue_timeout: {queue_timeout}")
    project.launch(COUNT=str(project.traces / "count")).exits(0 if queue_timeout == "5m" else 75)
    assert project.outcome == outcome
