"""What a result records of a job's settings, and which files are exempt for it."""

from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.inputs import InputPlanner
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.job_settings import traits_of
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import load_project
from ci_gen.plan.resolver import Resolver
from tests.projects import CASE, GOLDEN, make_project

MODEL_CONFIG = """
MODEL_ARGS: {--fp8: true, --tp: 2, --data: $DATA/c4, --wandb-key: hunter2, --url: "https://me:hunter2@host"}
ENV_VARS: {HF_TOKEN: hunter2, NCCL_ALGO: Ring}
"""


def test_traits_hold_flags_and_variables_as_written_and_no_secret(root, monkeypatch):
    monkeypatch.setenv("DATA", "hunter2")
    make_project(root, MODEL_CONFIG)
    project = load_project(root)
    traits = traits_of(project.jobs[0], CaseLoader(project.config).of(project.jobs[0]), "image:1")
    wanted = {"--fp8": "", "--tp": "2", "--data": "$DATA/c4", "NCCL_ALGO": "Ring", "image": "image:1"}
    assert wanted.items() <= traits.items() and "hunter2" not in str(traits)


def test_only_goldens_definitions_results_and_untested_files_are_exempt(root):
    make_project(root, config="untested_paths: [docs]")
    project = load_project(root)
    resolver = Resolver(project)
    planned = InputPlanner(resolver, take_snapshot(project.config), {}).plan(
        resolver.resolve(project.jobs[0], RunOptions())
    )

    def is_exempt(name):
        return not planned.reaches(name)

    assert all(map(is_exempt, [GOLDEN, f"{CASE}/model_config.yaml", "ci-gen.yaml", "results/a", "docs/a"]))
    assert not any(map(is_exempt, ["train.sh", f"{CASE}/data", "templates/a.yaml", "golden_values_a.json"]))
