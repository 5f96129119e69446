import itertools
import shutil

import pytest
import yaml

from ci_gen.cli import generate
from ci_gen.plan.project import load_project
from tests.pipelines.projects import jobs_of
from tests.support import REPO, SHARED, needs_shared


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("tree", ["megatron-2024", "megatron-2026"])
def test_generate_works_for_every_scope_environment_and_platform(root, cli, monkeypatch, tree):
    shutil.copy(REPO / "examples/megatron-lm/ci-gen.yaml", root)
    (root / "tests/test_utils").mkdir(parents=True)
    (root / "tests/test_utils/recipes").symlink_to(SHARED / "corpus" / tree / "recipes")
    project = load_project(root)
    monkeypatch.setattr(generate, "open_project", lambda: project)
    rows = [job for job in project.jobs if not job.fault]
    axes = [{(job.scope, job.environment, job.platform.name)[axis] for job in rows} for axis in range(3)]
    reached = set()
    for scope, environment, platform in itertools.product(*map(sorted, axes)):
        selection = ["--scope", scope, "--environment", environment, "--platform", platform]
        gitlab, github = cli("generate", *selection), cli("generate", "--to", "github", *selection)
        assert (gitlab.code, github.code) == (0, 0), gitlab.err + github.err
        jobs = jobs_of(yaml.load(gitlab.out, yaml.CSafeLoader))
        tests = [job for name, job in jobs.items() if name not in ("report", "nothing to run")]
        assert [job["script"][-1] for job in tests] == [
            f"{leg['launch']} || exit $?" for leg in github.json["include"]
        ]
        reached |= {(scope, leg["name"]) for leg in github.json["include"]}
    assert rows and reached >= {(job.scope, job.id) for job in rows}
