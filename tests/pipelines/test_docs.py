import re
import subprocess

import pytest

from tests.pipelines.emulators import artifacts, run_pipeline
from tests.pipelines.projects import BOTH, row, write_project
from tests.support import REPO, commit_all, require_program


def add_history_job(service, file):
    [job] = re.findall(r"```yml\n( *history:.*?)```", (REPO / f"docs/{service}.md").read_text(), re.DOTALL)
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


@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_the_documented_settings_and_commands_work(root, cli, service):
    page = (REPO / f"docs/{service}.md").read_text()
    [config] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    write_project(root, row(platforms=BOTH), config=config)
    shell = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    commands = re.findall(r"^ci-gen ([^#\n]*)", shell, re.MULTILINE)
    assert commands and [cli(*command.split()).code for command in commands] == [0] * len(commands)
