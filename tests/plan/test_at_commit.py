"""Problems with the project at an earlier commit name that commit, and not its temporary copy."""

import pytest

from ci_gen.plan.config import load_config
from ci_gen.plan.project_at_commit import project_at
from tests.support import commit_all, write_files

SPEC = "spec: {model: m, command: x, environment: dev, platforms: cpu, scope: mr}\nproducts:\n"
ROW = "- {test_case: t}\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"recipes/m.yaml": SPEC + ROW + ROW},
            "@:recipes/m.yaml:4: m/t/dev/cpu is in scope 'mr' twice: here and at @:recipes/m.yaml:3",
        ),
        (
            {"recipes/m.yaml": SPEC + ROW, "ci-gen.yaml": "recipes: [recipes, gone]"},
            "@:ci-gen.yaml:1: there is no recipes folder @:gone",
        ),
    ],
)
def test_a_problem_names_its_places_by_the_commit(root, files, expected):
    write_files(root, files)
    commit = commit_all(root)
    problems = []
    with project_at(load_config(root), commit, problems):
        (problem,) = problems
    assert f"{problem.position}: {problem.message}" == expected.replace("@", commit[:10])
