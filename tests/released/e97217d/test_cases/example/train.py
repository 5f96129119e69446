"""Stands in for your trainer: fits a line, and logs its loss where ci-gen looks for it."""

import argparse
import json
import os
import random

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--train-iters", type=int, required=True)
args = parser.parse_args()

data = random.Random(0)
weight = 0.0
with open(os.path.join(os.environ["OUTPUT_PATH"], "metrics.jsonl"), "w") as metrics:
    for step in range(1, args.train_iters + 1):
        x = 0.5 + data.random()
        error = weight * x - 3 * x
        weight -= args.lr * error * x
        print(json.dumps({"step": step, "lm loss": error * error}), file=metrics)
