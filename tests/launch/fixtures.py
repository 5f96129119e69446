import json

import pytest

from tests.projects import make_project


@pytest.fixture
def launch(root, cli):
    """Writes the bash trainer's project, with `env` as its ENV_VARS, and launches its one job."""

    def run(*flags, model_config="", env=None, **settings):
        variables = {name: value.replace("$", "$$") for name, value in (env or {}).items()}
        make_project(root, f"ENV_VARS: {json.dumps(variables)}\n{model_config}", **settings)
        return cli("launch", *flags)

    return run
