"""A project with a trainer in bash, which starts in milliseconds and misbehaves on request."""

import json
import shutil
import textwrap
from pathlib import Path

from tests.support import REPO, SHARED, write_files

JOB = "gpt/tiny/dev/dgx_h100"
CASE = "test_cases/gpt/tiny"
GOLDEN = f"{CASE}/golden_values_dev.json"

# Logs `lm loss` = 100 - step + $SHIFT for 10 steps, with checkpoints in Megatron-LM's layout.
TRAINER = r"""
echo "repeat=$REPEAT run=$RUN_NUMBER task=$CI_GEN_TASK $*" >> "${CALLS:-calls.txt}"
tracker=latest_checkpointed_iteration.txt first=1
[[ $IGNORE_CHECKPOINT || ! -f $CHECKPOINT_LOAD_PATH/$tracker ]] || first=$(($(<"$CHECKPOINT_LOAD_PATH/$tracker") + 1))
for ((step = first; step <= ${STEPS:-10}; step++)); do
  loss=$((100 - step + ${SHIFT:-0}))
  eval "$EACH_STEP"
  ((CI_GEN_TASK)) && continue
  echo "{\"step\": $step, \"lm loss\": $loss, \"num-zeros\": 7}" >> "$OUTPUT_PATH/metrics.jsonl"
  if ((step % 5 == 0)); then
    mkdir -p "$CHECKPOINT_SAVE_PATH/$(printf iter_%07d $step)"
    echo $step > "$CHECKPOINT_SAVE_PATH/$tracker"
  fi
done
eval "$AT_END"
"""


def golden_text(steps=10, shift=0):
    def series(value):
        values = {str(step): value(step) for step in range(1, steps + 1)}
        return {"start_step": 1, "end_step": steps, "step_interval": 1, "values": values}

    return json.dumps({"lm loss": series(lambda step: 100 - step + shift), "num-zeros": series(lambda _: 7)})


def make_project(root, model_config="", spec="command: bash train.sh", row="", config="", golden=True):
    products = "- {test_case: tiny, environment: dev, scope: mr, platforms: dgx_h100, " + row + "}"
    spec = textwrap.indent(textwrap.dedent(spec).strip("\n"), "  ")
    files = {
        "ci-gen.yaml": config,
        "train.sh": TRAINER,
        "recipes/gpt.yaml": f"spec:\n  model: gpt\n{spec}\nproducts:\n  {products}\n",
        f"{CASE}/model_config.yaml": model_config,
    }
    write_files(root, files | ({GOLDEN: golden_text()} if golden else {}))


def calls(root):
    path = Path(root, "calls.txt")
    return [line.rstrip() for line in path.read_text().splitlines()] if path.exists() else []


def result(root, folder="gpt.tiny.dev.dgx_h100"):
    return json.loads(Path(root, "results", folder, "result.json").read_text())


def flat(text):
    """Without the line breaks that wrapping for a terminal put in."""
    return " ".join(text.split())


def stand_in(folder, monkeypatch, programs):
    """Puts small bash programs first on PATH."""
    for name, body in programs.items():
        write_files(folder, {name: "#!/bin/bash\n" + textwrap.dedent(body)})
        Path(folder, name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def copy_shipped_project(root):
    for name in ("recipes", "templates", "test_cases", "examples/tinylm"):
        shutil.copytree(REPO / name, root / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(REPO / "ci-gen.yaml", root)


def link_corpus(root, year):
    """Lays the corpus out as in a Megatron-LM checkout, with the example's config."""
    corpus = SHARED / "corpus" / f"megatron-{year}"
    for link, target in (("test_utils/recipes", "recipes"), ("functional_tests/test_cases", "test_cases")):
        path = root / "tests" / link
        path.parent.mkdir(parents=True)
        path.symlink_to(corpus / target)
    shutil.copy(REPO / "examples/megatron-lm/ci-gen.yaml", root)
    return corpus
