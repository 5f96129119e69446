"""Small projects, and ways to read and run what is generated from them."""

import json
import os
import subprocess

import yaml

from tests.support import write_files

CONFIG = """\
scopes: {mr: {n_repeat: 2, time_limit: 600}, nightly: {}, release: {}}
platforms:
  dgx_a100: {cluster: a100, accelerator: a100}
  dgx_h100: {cluster: h100, accelerator: h100}
clusters:
  a100: {type: slurm, runner_tags: [login-a]}
  h100: {type: slurm, runner_tags: [login-h, big]}
"""
BOTH = ["dgx_a100", "dgx_h100"]
AWKWARD_NAMES = [
    "it's",
    'say "hi"',
    "two words",
    "$HOME",
    "$(touch ran)",
    "`touch ran`",
    "a;touch ran",
    "a*",
    "a[b]?",
    "a/b",
    "${{ github.token }}",
    "50%PATH%",
    "a: b #c",
    "back\\slash",
    "café 😀",
    "a,b",
]


def row(test_case="tiny", **settings):
    return {"test_case": test_case, "environment": "dev", "scope": "mr", "platforms": "dgx_a100"} | settings


def write_project(root, *rows, config="", model="gpt"):
    recipe = {"spec": {"model": model, "command": "true", "gpus": 8}, "products": list(rows) or [row()]}
    text = json.dumps(recipe, ensure_ascii=False)
    write_files(root, {"ci-gen.yaml": CONFIG + config, f"recipes/{len(model)}{model[-3:]}.yaml": text})


def generated(cli, *arguments):
    """The child pipeline."""
    outcome = cli("generate", *arguments)
    assert outcome.code == 0, outcome.text
    return yaml.load(outcome.out, yaml.CSafeLoader)


def jobs_of(pipeline):
    """The visible jobs, with `extends` resolved as GitLab does it."""

    def merge(under, over):
        both_maps = [key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)]
        return under | over | {key: merge(under[key], over[key]) for key in both_maps}

    def resolved(name):
        parents, job = pipeline[name].get("extends", []), {}
        for parent in [parents] if isinstance(parents, str) else parents:
            job = merge(job, resolved(parent))
        return merge(job, pipeline[name])

    keywords = ("workflow", "stages", "variables", "default", "include")
    return {name: resolved(name) for name in pipeline if name not in keywords and not name.startswith(".")}


def run_lines(folder, lines, *, exit_code=0, **variables):
    """Runs a job's lines as GitLab's runner does, with a `ci-gen` that only records its calls.

    Returns the shell's exit code, and for each call its folder, standard input and arguments.
    """
    log = folder / ".calls"
    log.write_text("")
    recorder = f"""ci-gen() {{
      printf '%s\\0' "$PWD" "$(cat)" "$@" $'\\1' >>"$CALLS"
      (exit {exit_code})
    }}
    set -eo pipefail
    : | eval "$LINES_OF_JOB"
    """
    env = {**os.environ, "CALLS": str(log), "LINES_OF_JOB": "\n".join(lines), **variables}
    done = subprocess.run(["bash", "-c", recorder], cwd=folder, env=env, capture_output=True)
    return done.returncode, [call.split("\0")[:-1] for call in log.read_text().split("\1\0")[:-1]]
