import re
import subprocess

import pytest

from tests.pipelines.emulators import artifacts, run_pipeline
from tests.pipelines.projects import BOTH, row, write_project
from tests.support import REPO, commit_all, require_program


def add_history_job(service, file):
    [job] = re.findall(
        r"```yml\n( *history:.*?)```", (REPO / f"docs/guides/{service}.md").read_text(), re.DOTALL
    )
    file.write_text(f"{file.read_text()}\n{job}")


@pytest.mark.real
def test_the_documented_history_jobs_work(folder, cli):
    write_project(folder, row(requires="fp8"), config="history: {path: ../kept}")
    cli("init", "--to", "gitlab")
    cli("init", "--to", "github")
    add_history_job("gitlab", folder / ".gitlab-ci.yml")
    add_history_job("github", folder / ".github/workflows/ci-gen.yml")
    commit_all(folder)
    done = run_pipeline(folder, "history", CI_PIPELINE_SOURCE="schedule")
    assert done.returncode == 0 and artifacts(folder, "history.html"), done.stdout
    assert subprocess.run([require_program("actionlint")]).returncode == 0


def test_the_documented_keywords_reach_the_child_pipeline(root, cli):
    [config] = re.findall(r"```yaml\n(.*?)```", (REPO / "docs/reference/pipelines.md").read_text(), re.DOTALL)
    write_project(root, row(platforms=BOTH), config=config)
    outcome = cli("generate", "--scope", "mr")
    assert outcome.code == 0 and "resource_group: h100" in outcome.out
