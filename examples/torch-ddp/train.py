"""Fits a small network with DistributedDataParallel on CPUs. The ranks share each step's batches."""

import argparse
import gc
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

BATCHES = 2  # in each step; a rank that gets several accumulates their gradients


def train(train_iters: int, lr: float, metrics_file: Path) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    print(f"rank {rank} of {ranks} on {os.environ.get('CI_GEN_NODE', 'this machine')}")
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    teacher = torch.randn(16, 4)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4)))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)
    streams = [torch.Generator().manual_seed(1 + batch) for batch in range(rank, BATCHES, ranks)]
    for step in range(1, train_iters + 1):
        optimizer.zero_grad()
        total = torch.zeros(())
        for stream in streams:
            inputs = torch.randn(64, 16, generator=stream)
            loss = nn.functional.cross_entropy(model(inputs), (inputs @ teacher).argmax(dim=1))
            (loss / len(streams)).backward()
            total += loss.detach()
        optimizer.step()
        dist.all_reduce(total)
        if rank == 0:
            with metrics_file.open("a") as file:
                print(json.dumps({"step": step, "loss": total.item() / BATCHES}), file=file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-iters", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--metrics-file", type=Path, required=True)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(**vars(arguments))
    # The model's reference cycles keep gloo's threads alive, and those abort a Python that is exiting.
    gc.collect()
    dist.barrier()
    dist.destroy_process_group()
