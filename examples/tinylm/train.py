"""Trains a tiny language model with NumPy. Its flags and metric names follow Megatron-LM's."""

import argparse
import contextlib
import os
import time

# One thread is the fastest at this size, and always sums in the same order.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import checkpoints
import numpy as np
from data import make_batch, make_corpus
from events import EventWriter
from model import loss_and_gradients, make_parameters


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--objective", choices=["causal", "masked"], default="causal")
    add("--num-experts", type=int, default=1)
    add("--vocab-size", type=int, default=64)
    add("--seq-length", type=int, default=4)
    add("--hidden-size", type=int, default=48)
    add("--micro-batch-size", type=int, default=16)
    add("--global-batch-size", type=int, default=128)
    add("--train-iters", type=int, default=50)
    add("--exit-interval", type=int, help="stop at the next multiple of this step")
    add("--lr", type=float, default=0.01)
    add("--adam-beta1", type=float, default=0.9)
    add("--adam-beta2", type=float, default=0.99)
    add("--weight-decay", type=float, default=0.01)
    add("--seed", type=int, default=1234)
    add("--unordered-fp16-reduce", action="store_true", help="sum gradients in float16, in any order")
    add("--save")
    add("--save-interval", type=int, default=1000)
    add("--load")
    add("--no-load-optim", action="store_true", help="resume without the optimizer's state")
    add("--tensorboard-dir", required=True)
    return parser.parse_args()


def reduce_gradients(parts, unordered):
    """With `unordered`, like an all-reduce whose ranks arrive in a different order each time."""
    if unordered:
        order = np.random.default_rng().permutation(len(parts))
        parts = [{name: value.astype(np.float16) for name, value in parts[i].items()} for i in order]
    return {name: sum(part[name] for part in parts).astype(np.float64) for name in parts[0]}


def adam_step(state, gradients, step, args):
    for name, gradient in gradients.items():
        mean, variance, weights = state["mean"][name], state["variance"][name], state["model"][name]
        mean += (1 - args.adam_beta1) * (gradient - mean)
        variance += (1 - args.adam_beta2) * (gradient**2 - variance)
        scale = np.sqrt(variance / (1 - args.adam_beta2**step)) + 1e-8
        weights -= args.lr * (mean / (1 - args.adam_beta1**step) / scale + args.weight_decay * weights)


def train_step(state, corpus, step, args):
    size, micro = args.global_batch_size, args.micro_batch_size
    inputs, targets = make_batch(corpus, step, size, args.seq_length, args.objective == "masked")
    parts = [
        loss_and_gradients(state["model"], inputs[start : start + micro], targets[start : start + micro])
        for start in range(0, size, micro)
    ]
    summed = reduce_gradients([gradients for _, gradients in parts], args.unordered_fp16_reduce)
    adam_step(state, {name: gradient / size for name, gradient in summed.items()}, step, args)
    # Tokens that the batch never saw; unlike a count over rounded sums, it is the same on every machine.
    zeros = int((~summed["embedding"].any(axis=1)).sum()) * summed["embedding"].shape[1]
    return sum(loss for loss, _ in parts) / size, zeros


def main():
    args = parse_arguments()
    corpus = make_corpus(args.vocab_size, 20_000, args.seed)
    model = make_parameters(args.vocab_size, args.seq_length, args.hidden_size, args.num_experts, args.seed)
    moments = ({name: np.zeros_like(weights) for name, weights in model.items()} for _ in range(2))
    state = {"model": model, "mean": next(moments), "variance": next(moments)}
    done = checkpoints.load(args.load, {"model": model} if args.no_load_optim else state)
    with contextlib.closing(EventWriter(args.tensorboard_dir)) as writer:
        for step in range(done + 1, args.train_iters + 1):
            began = time.perf_counter()
            loss, zeros = train_step(state, corpus, step, args)
            seconds = time.perf_counter() - began
            writer.log(step, {"lm loss": loss, "num-zeros": zeros, "iteration-time": seconds})
            if step % 10 == 0:
                print(
                    f"iteration {step:5d}/{args.train_iters:5d} | lm loss: {loss:.6E} | num zeros: {zeros} |"
                )
            stops = step == args.train_iters or (args.exit_interval and step % args.exit_interval == 0)
            if args.save and (stops or step % args.save_interval == 0):
                checkpoints.save(args.save, step, state)
            if stops:
                break


if __name__ == "__main__":
    main()
