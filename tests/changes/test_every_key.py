"""Every key of the schemas is changed in turn. The review lists it, unless it is in the table of harmless keys."""

import copy
import json

import pytest

from ci_gen.changes import harmless
from ci_gen.changes.edits import Edit
from ci_gen.changes.findings import group_concerns
from ci_gen.changes.project_edits import project_findings
from ci_gen.changes.revisions import Revision
from ci_gen.plan.project import load_project
from ci_gen.plan.selection import Selection, select
from tests.projects import golden_text
from tests.support import REPO, write_files

SCHEMAS = {path.name: json.loads(path.read_text()) for path in (REPO / "ci_gen/schemas").glob("*.json")}
ROW = {"model": "gpt", "test_case": "tiny", "environment": "dev", "scope": "mr", "platforms": "big"}
FILES = {
    "config.json": "ci-gen.yaml",
    "recipe.json": "recipes/gpt.yaml",
    "model_config.json": "test_cases/gpt/tiny/model_config.yaml",
}
# A project in which every key has something to act on.
PROJECT = {
    "ci-gen.yaml": {
        "platforms": {"big": {"accelerator": "h100", "facts": {"fast": True}}, "other": {"accelerator": "h100", "facts": {"fast": True}}},
        "clusters": {kind: {"type": kind} for kind in ("local", "slurm", "kubernetes", "xpk")},
    },
    "recipes/gpt.yaml": {"spec": ROW | {"command": "train", "build": "b", "gpus": 2, "suites": "s"}, "products": [{}]},
    "recipes/other.yaml": {
        "spec": ROW | {"test_case": "other", "command": "train", "requires": ["fp8", "fast", "compute_capability > 8"]},
        "products": [{}],
    },
    "recipes/build.yaml": {"type": "build", "spec": {"name": "b", "source": {"image": "old"}}},
    "test_cases/gpt/other/model_config.yaml": {},
    "test_cases/gpt/small/model_config.yaml": {},
    "test_cases/bert/tiny/model_config.yaml": {},
    "test_cases/gpt/tiny/model_config.yaml": {"extends": "parent"},
    "templates/parent.yaml": {
        "METRICS": ["lm loss", "iteration-time"],
        "MODEL_ARGS": {"--lr": 1},
        "MODEL_ARGS_2": {"--lr": 1},
        "ENV_VARS": {"A": 1},
        "FLAG_SETS": {"set": {"flags": {"--x": 1}}},
        "STEPS": {"warm": {}, "train": {}},
    },
    "templates/soft.yaml": {"spec": {"allow_failure": True}},
    "moved/parent.yaml": {},
    "moved/gpt/tiny/model_config.yaml": {"TEST_TYPE": "smoke"},
    "moved/gpt/other/model_config.yaml": {},
    "fewer/gpt.yaml": {"spec": ROW | {"command": "train"}, "products": [{}]},
}  # fmt: skip

# The entry to change in a map whose keys are the user's own, and a key for each pattern.
NAMES = {
    "CHECKS": "lm loss", "MODEL_ARGS": "--lr", "MODEL_ARGS_2": "--lr", "RESUME_ARGS": "--lr", "ENV_VARS": "A",
    "FLAG_SETS": "set", "flags": "--x", "STEPS": "warm", "scopes": "mr", "scope_aliases": "mr", "environments": "dev",
    "platforms": "big", "accelerators": "h100", "test_jobs": "gpt/*", "clusters": "local",
    "^MODEL_ARGS_[0-9]+$": "MODEL_ARGS_2", r"^(x-|\.)": "x-note", r"^(x-|\.|BASE_)": "x-note", r"^\.(?!ci-gen)": ".hidden",
}  # fmt: skip
# What a map must have beside the key that is changed.
REQUIRED = {
    "WHEN": {"if": "gpus > 0", "ENV_VARS": {"B": 1}},
    "quarantine": {"reason": "flaky"},
    "reuse": {"path": "kept"},
    "volumes": {"name": "v", "mountPath": "/v"},
    "scope_aliases": {"scope": "mr"},
}

# By the schema that defines the key: its new value, or its old and its new one.
EXAMPLES = {
    "checks.json": {
        "kind": "other", "exact": (True, False), "rel_tol": "1%", "abs_tol": 1, "noise_band": True, "better": "lower",
        "statistic": "mean", "last": 2, "max_total": (2, 3), "warmup": 2, "until": 2, "min": (1, 0), "max": (1, 2),
        "golden": False, "precision": 2, "outliers": 1,
        "format": "csv", "path": "a.csv", "pattern": "(?P<loss>.)", "rename": {"a": "lm loss"},
        "step": "epoch", "label": "name", "where": {"mode": "train"},
    },
    "model_config.json": {
        "extends": [], "x-note": 1, "LAUNCHER": "other", "if": ("gpus > 0", "gpus > 9"), "TEST_TYPE": "smoke", "MODE": "rl",
        "METRICS": ["lm loss"], "compute": "1 + 1", "remove": True, "style": "--key=value", "into": "FLAGS", "sort": True,
        "EXPECT_LOG": (["a", "b"], ["a"]), "FIRST_TASK_WRAPPER": "nsys", "ARGS_STYLE": "--key=value", "ROLE": "setup",
        "COMMAND": "true", "FIRST_TASK_ONLY": True, "CLUSTER_OPTIONS": {"partition": "p"}, "TRAIN_STEPS": (9, 5),
        "RESUME_STEP": 3, "RESUME_SHIFT": 1, "SAME_AS": {"test_case": "other"}, "DETERMINISTIC": False,
        "TOLERANCE_PCT": 50, "BEFORE_SCRIPT": "true", "AFTER_SCRIPT": "true", "REWIND_SCRIPT": "true", "CHECKPOINT_PATTERN": "c{step}",
        "FROZEN_CHECKPOINT": "/c", "exit_code": 3, "log": "Error", "TEST_EVALUATION": "pass",
    },
    "recipe.json": {
        "type": "build", "format_version": 1, "maintainers": "a", "loggers": "a", "launchers": {"a": 1}, "x-note": 1,
        "extends": "soft", "model": "bert", "test_case": "small", "environment": "lts", "scope": "weekly",
        "platforms": "other", "tag": "a", "n_repeat": (2, 1), "time_limit": "2h", "nodes": 2, "gpus": 1,
        "tasks_per_node": 2, "cadence": "nightly", "allow_failure": True, "reason": ("flaky", "slow"),
        "until": ("2098-01-01", "2099-01-01"), "requires": "gpus > 9", "suites": "t", "paths": "src",
        "exclude": {"scope": "mr"}, "name": "b", "command": "other", "script": ("a", "b"), "script_setup": "true",
        "build": "c", "image": "new", "segment": 2, "artifacts": {"/data": "d"}, "secrets": "TOKEN",
    },
    "config.json": {
        "x-note": 1, "recipes": "fewer", "test_cases": "moved", "templates": "moved", "results": "src",
        "n_repeat": (2, 1), "time_limit": "2h", "scope": "weekly", "cadence": "nightly", "default_cadence": "nightly",
        "image": "new", "env": {"A": 1}, "images": {"b": "new"}, "cluster": "slurm", "accelerator": "h200",
        "whole_node_gpus": 8, "facts": {"fast": False}, "compute_capability": 7, "features": [], "smi_name": "Other",
        "suites": {"s": False}, "exit_code_only": "gpt/*", "linked_paths": "data", "path": "elsewhere", "max_age": "9d",
        "keep_logs": 1, "keep_values": 1, "branch": "b", "remote": "r", "default_branch": "b", "untested_paths": "src",
        "fault_signatures": "Error", "ignore": "wide-band", "install": "true",
    },
    "pipeline.json": {
        "image": "new", "runner_tags": "a", "release_timeout": "1d", ".hidden": {"when": "never"}, "include": "a.yml",
        "default": {"retry": 2}, "variables": {"A": 1}, "workflow": {"rules": [{"when": "never"}]}, "after_script": "true",
        "before_script": "true", "artifacts": {"when": "on_failure"}, "retry": {"max": 2}, "jobs": 9, "needs": 9,
        "yaml_bytes": 9, "artifact_bytes": 9,
    },
    "cluster.json": {
        "disposable": True, "image_pull_policy": "Never",
        **dict.fromkeys(["poll_interval", "queue_timeout", "hang_timeout", "outage_timeout", "lost_after", "command_timeout", "heartbeat"], "9m"),
        **dict.fromkeys(["run_script_setup", "shared_checkout", "autoscaling", "pathways", "readOnly"], True),
        **dict.fromkeys(["retries", "cpus_per_gpu", "num_slices", "max_restarts"], 9),
        **{key: {"a": "b"} for key in ["env", "requests", "limits", "node_selector", "labels", "annotations", "pod_spec"]},
        **dict.fromkeys(
            ["runner_tags", "secrets", "fault_signatures", "workdir", "container_args", "mounts", "artifact_root",
             "host", "partition", "account", "qos", "reservation", "constraint", "slurm_cluster", "gpu_type", "exclude",
             "sbatch_args", "srun_args", "setup", "context", "namespace", "gpu_resource", "queue", "priority_class",
             "service_account", "image_pull_secrets", "secret_name", "name", "mountPath", "subPath", "artifact_volume",
             "cluster", "project", "zone", "device_type", "pathways_gcs_location", "xla_flags", "pathways_server_flags",
             "pathways_worker_flags", "libtpu_links", "xpk_args"],
            "other",
        ),
        "type": "slurm", "check_hardware": (True, False), "container": "none", "gpu_request": "none", "priority": "low",
        "tolerations": [{"key": "a"}], "libtpu": "nightly",
    },
}  # fmt: skip
# Keys that count only beside another setting.
NEEDS = {
    "noise_band": {"rel_tol": "1%"},
    "golden": {"max": 99},
    "name": {"command": "train {name}"},
    "segment": {"command": "train {segment}"},
    "script": {"command": None},
}


def resolved(node, file):
    while isinstance(node, dict) and "$ref" in node:
        name, _, pointer = node["$ref"].partition("#")
        file = name or file
        node = SCHEMAS[file]
        for part in filter(None, pointer.split("/")):
            node = node[part]
    return node, file


def keys(node, file, path=()):
    """Yield the path of each key that has no keys of its own below it, with the schema that defines it."""
    node, file = resolved(node, file)
    if not isinstance(node, dict):
        return
    named = dict(node.get("properties", {}))
    for pattern, child in node.get("patternProperties", {}).items():
        named[NAMES.get(pattern, "LAUNCHER" if "LAUNCHER" in pattern else pattern)] = child
    for name, child in named.items():
        if child is True or "not" in child:
            continue  # it is defined for every cluster, or is forbidden
        yield from list(keys(child, file, (*path, name))) or [((*path, name), file)]
    yield from keys(node.get("else"), file, path)
    yield from keys(node.get("items"), file, (*path, 0))
    if path:
        yield from keys(node.get("additionalProperties"), file, (*path, NAMES.get(path[-1], "any")))
    for branch in node.get("allOf", ()):
        cluster_type = branch["if"]["properties"]["type"]["const"]
        yield from keys(branch["then"], file, (*path[:-1], cluster_type))


def changed(files, schema, path, value):
    """Return the files with one key set."""
    file = "recipes/build.yaml" if "source" in path else FILES[schema]
    holder = document = copy.deepcopy(files[file])
    for place, part in enumerate(path[:-1]):
        is_list = path[place + 1] == 0
        if part != 0 and not (is_list and part in holder):
            holder.setdefault(part, [{}] if is_list else {})
        holder = holder[part]
        if not is_list and not holder:
            holder |= copy.deepcopy(
                REQUIRED.get(part) or REQUIRED.get(path[place - 1] if place else "") or {}
            )
    if "cluster" not in str(path):
        holder |= NEEDS.get(path[-1], {})
    holder[path[-1]] = value
    for name in [name for name, item in holder.items() if item is None]:
        del holder[name]
    return files | {file: document}


class Folder:
    """Holds one version of the project at a time, and writes only the files that differ."""

    def __init__(self, root):
        self.root = root
        self.files = {}
        write_files(root, {"test_cases/gpt/tiny/golden_values_dev.json": golden_text()})

    def load(self, files):
        if files != self.files:
            write_files(
                self.root,
                {name: json.dumps(data) for name, data in files.items() if self.files.get(name) != data},
            )
            project = load_project(self.root)
            self.files, self.revision = files, Revision(project, select(project, Selection()))
        return self.revision


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("old")), Folder(tmp_path_factory.mktemp("new"))


def is_harmless(schema, path):
    tables = {
        "config.json": harmless.CONFIG,
        "recipe.json": harmless.RECIPE,
        "model_config.json": harmless.MODEL_CONFIG,
    }
    key = tuple(part for part in path if part not in ("spec", "products", 0))
    return Edit(key, None, None).is_under(*tables[schema])


KEYS = [(schema, path, file) for schema in FILES for path, file in keys(SCHEMAS[schema], schema)]


@pytest.mark.parametrize(
    ("schema", "path", "file"), KEYS, ids=[f"{schema}:{'/'.join(map(str, path))}" for schema, path, _ in KEYS]
)
def test_a_change_of_the_key_is_listed_unless_it_cannot_weaken_a_test(folders, schema, path, file):
    assert path[-1] in EXAMPLES[file], f"Add an example of '{path[-1]}' to EXAMPLES['{file}']."
    example = EXAMPLES[file][path[-1]]
    before, after = example if isinstance(example, tuple) else (None, example)
    old = folders[0].load(changed(PROJECT, schema, path, before) if before is not None else PROJECT)
    new = folders[1].load(changed(PROJECT, schema, path, after))
    listed = [concern.text for concern in group_concerns(list(project_findings(old, new, Selection())))]
    assert not any("invalid" in text for text in listed), "The example must be a valid setting."
    assert bool(listed) != is_harmless(schema, path), listed


def test_every_schema_file_is_reached():
    assert {file for _, _, file in KEYS} == set(SCHEMAS)
