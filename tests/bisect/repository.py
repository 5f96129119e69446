"""A repository whose commits change a small trainer's behaviour, and ways to ask about it."""

import json
from pathlib import Path

from tests.projects import JOB, make_project
from tests.support import git, write_files

# Its time and noise are logged, not spent. $STARTS counts its starts, outside the copy that it runs from.
TRAINER = r"""
echo started >> "$STARTS"
count=$(wc -l < "$STARTS")
loss=0 time=1000 noise=0
source ./behaviour.sh
for step in 1 2 3 4 5 6; do
  eval "$each_step"
  values="\"lm loss\": $((100 - step + loss)), \"iteration-time\": $((time + (count * 7 % 5 - 2) * noise))"
  echo "{\"step\": $step, $values}" >> "$OUTPUT_PATH/metrics.jsonl"
done
"""
BROKEN = "echo \"ImportError: cannot import name 'fused'\" >&2; exit 1"


def make_repository(root, behaviours, metrics="[lm loss]", model_config="", **settings):
    """One commit for each behaviour, which is a line of bash. Returns their hashes."""
    starts = json.dumps(str(root.parent / "starts.txt"))
    text = f"ENV_VARS: {{STARTS: {starts}}}\nMETRICS: {metrics}\n{model_config}"
    make_project(root, text, golden=False, **settings)
    write_files(root, {"train.sh": TRAINER})
    git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    return [commit(root, behaviour, f"Change {number}") for number, behaviour in enumerate(behaviours)]


def commit(root, behaviour, subject="Change"):
    write_files(root, {"behaviour.sh": f"# {subject}\n{behaviour}\n"})
    git(root, "add", "behaviour.sh")
    git(root, "commit", "-q", "--allow-empty", "-m", subject)
    return git(root, "rev-parse", "HEAD")


def starts(root):
    path = Path(root.parent, "starts.txt")
    return len(path.read_text().splitlines()) if path.exists() else 0


def bisect(cli, good, *flags):
    return cli("bisect", JOB, "--good", good, *flags)
