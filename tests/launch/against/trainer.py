"""Two small trainers. The one in bash notes each of its calls."""

TRAINER = """
. ./numbers.sh
echo "$CI_GEN_SIDE $REPEAT $K" >> "$CALLS"
for s in {1..20}; do
  echo "{\\"step\\": $s, \\"loss\\": $((K * 1000 / s + ${NOISE:-0})), \\"step_time\\": $((${T:-100} + REPEAT))}"
done > "$OUTPUT_PATH/metrics.jsonl"
"""
PYTHON_TRAINER = """
import json, os, mylib
with open(os.environ["OUTPUT_PATH"] + "/metrics.jsonl", "w") as file:
    for step in range(1, 6):
        print(json.dumps({"step": step, "loss": mylib.K / step}), file=file)
"""


def turns(root):
    return (root.parent / "calls").read_text().splitlines()
