"""Times whole ci-gen processes beside their baselines, and prints the ratios.

    python benchmarks/processes.py [generate] [reframe] [scale] [help] [lint]

Each figure is the median CPU time (user and system) of alternating runs. `generate` and `lint` need the
Megatron-LM corpus in ../shared or $CI_GEN_SHARED; `reframe` needs the `bench` extra.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ.get("CI_GEN_SHARED", REPO.parent / "shared")).resolve() / "corpus/megatron-2026"
BIN = Path(sys.executable).parent
CI_GEN = str(BIN / "ci-gen")

LOAD_RECIPES = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*.yaml"):
    yaml.safe_load(path.read_text())
"""
LOAD_EVERYTHING = """
import json, pathlib, sys, yaml
root = pathlib.Path(sys.argv[1])
for path in [*root.glob("recipes/**/*.yaml"), *root.rglob("model_config.yaml")]:
    yaml.load(path.read_text(), yaml.CSafeLoader)
for path in [*root.rglob("golden_values*.json"), *root.rglob("baseline_values.json")]:
    if path.stat().st_size:
        with path.open() as file:
            json.load(file)
"""
REFRAME_TEST = """
import reframe as rfm

@rfm.simple_test
class Train(rfm.RunOnlyRegressionTest):
    case = parameter(range(1000))
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    executable = "true"
"""


def measure(argv, folder):
    """CPU seconds and peak MiB."""
    # An installed package has its bytecode, so the runs may write and use it.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    process = subprocess.Popen(
        argv, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in ((0, 1) if "lint" in argv else (0,)):
        sys.exit(f"{argv} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def side_by_side(ours, baseline, runs):
    """Each is an argv and its folder. Returns both median times, and our peak memory."""
    measure(*ours)
    pairs = [(measure(*ours), measure(*baseline)) for _ in range(runs)]
    seconds = (statistics.median(pair[side][0] for pair in pairs) for side in (0, 1))
    return (*seconds, max(pair[0][1] for pair in pairs))


def report(what, ours, baseline, goal):
    print(f"{what:<52} {ours:7.3f} s / {baseline:7.3f} s = {ours / baseline:6.3f}   goal: {goal}", flush=True)


def corpus_project(folder):
    for link, target in (("test_utils/recipes", "recipes"), ("functional_tests/test_cases", "test_cases")):
        (folder / "tests" / link).parent.mkdir(parents=True)
        (folder / "tests" / link).symlink_to(CORPUS / target)
    shutil.copy(REPO / "examples/megatron-lm/ci-gen.yaml", folder)


def synthetic_project(folder, jobs):
    (folder / "recipes").mkdir(parents=True)
    cases = ", ".join(f"case_{number}" for number in range(jobs // 4))
    (folder / "recipes/gpt.yaml").write_text(
        "spec: {model: gpt, command: python train.py, gpus: 8}\nproducts:\n"
        f"  - {{environment: [lts, dev], scope: mr, platforms: [dgx_a100, dgx_h100], test_case: [{cases}]}}\n"
    )
    (folder / "ci-gen.yaml").write_text("gitlab: {limits: {jobs: 2000}}\n")
    return folder


def bench_generate(folder):
    corpus_project(folder)
    ours = [CI_GEN, "generate", "--scope", "mr", "--environment", "dev", "--platform", "dgx_h100"]
    baseline = [sys.executable, "-c", LOAD_RECIPES, str(CORPUS / "recipes")]
    times = side_by_side((ours, folder), (baseline, folder), 11)
    report("generate on the corpus / yaml.safe_load", *times[:2], "at most 1.3")


def bench_reframe(folder):
    (folder / "train.py").write_text(REFRAME_TEST)
    synthetic_project(folder, 1000)
    for number in range(250):
        (folder / f"test_cases/gpt/case_{number}").mkdir(parents=True)
        (folder / f"test_cases/gpt/case_{number}/model_config.yaml").touch()
    baseline = [str(BIN / "reframe"), "-c", "train.py", "--ci-generate", "pipeline.yml"]
    ours, theirs, _ = side_by_side(([CI_GEN, "generate"], folder), (baseline, folder), 7)
    report("reframe --ci-generate / generate, 1,000 jobs", theirs, ours, "at least 20")


def bench_scale(folder):
    argv = [CI_GEN, "list", "--format", "json"]
    large, small = (synthetic_project(folder / str(jobs), jobs) for jobs in (100_000, 10_000))
    many, few, peak = side_by_side((argv, large), (argv, small), 3)
    report(f"list 100,000 jobs ({peak:.0f} MiB) / 10,000", many, few, "at most 12, under 500 MiB")


def bench_help(folder):
    times = side_by_side(([CI_GEN, "--help"], folder), ([sys.executable, "-c", "import click"], folder), 21)
    report("ci-gen --help / import click", *times[:2], "at most 2")


def bench_lint(folder):
    corpus_project(folder)
    baseline = [sys.executable, "-c", LOAD_EVERYTHING, str(CORPUS)]
    times = side_by_side(([CI_GEN, "lint"], folder), (baseline, folder), 5)
    report("lint on the corpus / json.load and C yaml.load", *times[:2], "at most 3")


BENCHMARKS = {
    "generate": (bench_generate, CORPUS),
    "reframe": (bench_reframe, BIN / "reframe"),
    "scale": (bench_scale, REPO),
    "help": (bench_help, REPO),
    "lint": (bench_lint, CORPUS),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        bench, needed = BENCHMARKS[name]
        if not needed.exists():
            print(f"{name}: left out, since there is no {needed}")
            continue
        with tempfile.TemporaryDirectory() as temporary:
            bench(Path(temporary))
