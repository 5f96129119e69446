import re

import pytest

from tests.pipelines.projects import BOTH, row, write_project
from tests.support import REPO


@pytest.mark.parametrize("service", ["gitlab", "github"])
def test_the_documented_settings_and_commands_work(root, cli, service):
    page = (REPO / f"docs/{service}.md").read_text()
    [config] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    write_project(root, row(platforms=BOTH), config=config)
    shell = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    commands = re.findall(r"^ci-gen ([^#\n]*)", shell, re.MULTILINE)
    assert commands and [cli(*command.split()).code for command in commands] == [0] * len(commands)
