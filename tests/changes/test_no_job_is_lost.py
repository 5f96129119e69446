"""Over random projects and edits, --changed-since drops no job whose result would change.

The model says what each job's trainer reads. It shares nothing with the code that decides.
"""

import copy
import json
import random

import pytest

from tests.projects import golden_text
from tests.support import commit_all, git, write_files

NAMES = ("a", "b", "c", "d")
SOURCES = ("src/x/m.py", "src/y/m.py", "lib/m.py", "templates/hydra/optim.yaml", "test_cases/m/a/helper.sh")
CLAIMS = {
    "src/x": SOURCES[:1],
    "src/**/m.py": SOURCES[:2],
    "lib/*": SOURCES[2:3],
    "templates/hydra": SOURCES[3:4],
}


def random_test(rng):
    return {
        "paths": rng.sample(sorted(CLAIMS), rng.choice([0, 0, 1, 2])),
        "extends": rng.choice([None, "p", "q"]),
        "flags": rng.sample(["--u", "--v", "--w"], 2),
        "input": rng.choice([None, None, "docs/prompt.md", *SOURCES]),
        "golden": rng.randrange(3),
        "gpus": rng.choice([1, 2]),
        "suite": rng.choice(["s", "t"]),
    }


def random_project(rng):
    return {
        "tests": {name: random_test(rng) for name in NAMES},
        "files": dict.fromkeys((*SOURCES, "docs/prompt.md", "docs/index.md"), 0),
        "parents": {"p": 0, "q": 0},
        "untested": ["docs"],
        "off": rng.choice([None, "s"]),
    }


def edit(project, rng):
    kind = rng.choice(["file", "file", "file", "test", "test", "parent", "exempt", "suite"])
    if kind == "test":
        key, value = rng.choice(list(random_test(rng).items()))
        project["tests"][rng.choice(NAMES)][key] = value
    elif kind == "parent":
        project["parents"][rng.choice("pq")] += 1
    elif kind == "suite":
        project["off"] = None
    else:
        name = rng.choice(sorted(project["files"]))
        project["files"][name] += 1
        project["untested"] += [name] * (kind == "exempt")


def files_of(project):
    files = {name: f"version: {version}" for name, version in project["files"].items()}
    files |= {
        f"templates/{name}.yaml": f"MODEL_ARGS: {{--lr: {n}}}" for name, n in project["parents"].items()
    }
    rows = [{"test_case": "a", "scope": "never", "suites": ["s", "t"]}]
    for name, test in project["tests"].items():
        rows.append({"test_case": name, "gpus": test["gpus"], "suites": test["suite"]})
        rows[-1] |= {"paths": test["paths"]} if test["paths"] else {}
        flags = dict.fromkeys(test["flags"], 1) | ({"--input": test["input"]} if test["input"] else {})
        parent = {"extends": test["extends"]} if test["extends"] else {}
        files[f"test_cases/m/{name}/model_config.yaml"] = json.dumps(parent | {"MODEL_ARGS": flags})
        files[f"test_cases/m/{name}/golden_values_dev.json"] = golden_text(2, test["golden"])
    spec = {"model": "m", "command": "train", "environment": "dev", "platforms": "cpu", "scope": "mr"}
    suites = {project["off"]: False} if project["off"] else {}
    files["ci-gen.yaml"] = json.dumps({"untested_paths": project["untested"], "suites": suites})
    return (
        files
        | {"recipes/m.yaml": json.dumps({"spec": spec, "products": rows[1:]})}
        | {"recipes/n.yaml": json.dumps({"spec": spec, "products": rows[:1]})}
    )


def read_by_trainer(project, name):
    """All that it may read without making the project's own `paths` or `untested_paths` a lie."""
    test = project["tests"][name]
    claimed = {file for one in project["tests"].values() for glob in one["paths"] for file in CLAIMS[glob]}
    others = claimed | {file for file in SOURCES if file.startswith("test_cases") and name != "a"}
    own = {file for glob in test["paths"] for file in CLAIMS[glob]}
    return own | (set(SOURCES) - (others if test["paths"] else set())) | ({test["input"]} - {None})


def result_of(project, name, reads):
    test = project["tests"][name]
    if test["suite"] == project["off"]:
        return None
    settings = [test[key] for key in ("flags", "input", "golden", "gpus")]
    return settings, project["parents"].get(test["extends"]), [project["files"][file] for file in reads]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_job_whose_result_would_change_is_dropped(root, cli, seed):
    rng = random.Random(seed)
    before = random_project(rng)
    write_files(root, files_of(before))
    commit_all(root)
    changed = dropped = 0
    for _ in range(8):
        after = copy.deepcopy(before)
        for _ in range(rng.choice([1, 1, 2])):
            edit(after, rng)
        write_files(root, files_of(after))
        kept = {
            job["test_case"]
            for job in cli("--scope", "mr", "--changed-since", "HEAD", "--format", "json").json
        }
        for name in NAMES:
            reads = sorted(read_by_trainer(before, name))
            if result_of(after, name, reads) not in (None, result_of(before, name, reads)):
                assert name in kept, git(root, "diff")
                changed += 1
        dropped += len(NAMES) - len(kept)
    assert changed and dropped
