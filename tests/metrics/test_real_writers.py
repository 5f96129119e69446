"""What Hugging Face's Trainer, Lightning and MLflow really write, against the values that they were given."""

import importlib.util
import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from ci_gen.compare.checks import Checks, read_checks
from ci_gen.metrics.read import read_measurements, read_run
from tests.metrics.samples import read, values_of, wanting
from tests.support import unavailable

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("writers")]

WRITERS = """
import json, os
import lightning, mlflow, torch, transformers
from lightning.pytorch import loggers

seen = {"hf": {}, "hf eval": {}, "lightning": {}, "lightning eval": {}}

class Witness(transformers.TrainerCallback):
    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            seen["hf"][state.global_step] = logs["loss"]
        if "eval_loss" in logs:
            seen["hf eval"][state.global_step] = logs["eval_loss"]

def train(folder, report_to, resume=None):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    data = [dict.fromkeys(("input_ids", "labels"), torch.arange(8) + i % 5) for i in range(16)]
    arguments = transformers.TrainingArguments(
        folder, num_train_epochs=3, eval_strategy="epoch", logging_steps=1, save_steps=3, report_to=report_to
    )
    trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data, callbacks=[Witness])
    trainer.train(resume_from_checkpoint=resume)
    trainer.evaluate()  # as the example scripts do, so the last step is evaluated twice
    trainer.save_state()

mlflow.set_tracking_uri("file://" + os.path.abspath("hf/mlruns"))
train("hf", ["tensorboard", "mlflow"])
train("resumed", [], "hf/checkpoint-3")

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, _):
        loss = self.layer(batch).pow(2).mean()
        self.log("train_loss", loss)
        seen["lightning"][self.global_step] = loss.item()
        return loss
    def validation_step(self, batch, _):
        self.log("val_loss", self.layer(batch).pow(2).mean())
    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            seen["lightning eval"][self.global_step - 1] = self.trainer.callback_metrics["val_loss"].item()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

os.mkdir("database")
both = [loggers.CSVLogger("lightning"), loggers.TensorBoardLogger("lightning")]
database = loggers.MLFlowLogger(tracking_uri="sqlite:///" + os.path.abspath("database/mlflow.db"))
batches = torch.utils.data.DataLoader(torch.randn(6, 2), 2)
lightning.Trainer(max_epochs=2, log_every_n_steps=1, logger=[*both, database]).fit(Model(), batches, batches)
os.mkdir("infinite")
client = mlflow.MlflowClient("sqlite:///" + os.path.abspath("infinite/mlflow.db"))
run = client.create_run("0").info.run_id
for step, loss in enumerate([1, float("inf"), -float("inf")], 1):
    client.log_metric(run, "loss", loss, step=step)
json.dump(seen, open("seen.json", "w"))
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    for name in ("transformers", "lightning", "mlflow", "alembic"):
        importlib.util.find_spec(name) or unavailable(f"{name} is not installed; .ci/run installs it")
    folder = tmp_path_factory.mktemp("writers")
    offline = dict(
        HF_HUB_OFFLINE="1",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_ALLOW_FILE_STORE="true",
        OMP_NUM_THREADS="1",
    )
    done = subprocess.run(
        [sys.executable, "-c", WRITERS], cwd=folder, env=os.environ | offline, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    seen = json.loads((folder / "seen.json").read_text())
    return folder, {
        name: {int(step): value for step, value in values.items()} for name, values in seen.items()
    }


@pytest.mark.parametrize(
    ("place", "metric", "trainer"),
    [
        ("hf", "loss", "hf"),
        ("hf", "train/loss", "hf"),
        ("hf/checkpoint-6/trainer_state.json", "loss", "hf"),
        ("hf/mlruns", "loss", "hf"),
        ("lightning", "train_loss", "lightning"),
        ("database", "train_loss", "lightning"),
        ("hf", "eval_loss", "hf eval"),
        ("hf", "eval/loss", "hf eval"),
        ("hf/mlruns", "eval_loss", "hf eval"),
        ("lightning", "val_loss", "lightning eval"),
        ("database", "val_loss", "lightning eval"),
    ],
)
def test_each_gives_what_the_trainer_logged(written, place, metric, trainer):
    folder, seen = written
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert len(seen[trainer]) == {"hf eval": 3, "lightning eval": 2}.get(trainer, 6)
    assert read(folder / place, metric) == {metric: pytest.approx(seen[trainer], rel=1e-7)}
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_an_infinity_in_mlflows_database_stays_one(written):
    assert read(written[0] / "infinite", "loss") == {"loss": {1: 1, 2: math.inf, 3: -math.inf}}


def test_only_a_trainer_that_resumed_loses_the_checkpoints_rows(written):
    source = replace(wanting("loss", format="trainer_state"), resumed_at=3)
    assert [read_run(written[0] / name, source).first_step for name in ("resumed", "hf")] == [4, 1]


@pytest.mark.parametrize("place", ["hf/trainer_state.json", "hf/runs", "lightning", "database"])
def test_no_metric_of_theirs_is_ambiguous(written, place):
    run = read_measurements(written[0] / place, Checks(metrics=()).wanted)
    assert len(run.series) >= 3 and not run.ambiguous


DDP = """
import json, os, torch
from torch.utils.tensorboard import SummaryWriter

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
events, rows, seen = SummaryWriter("tensorboard"), open("metrics.jsonl", "a"), {"train": [], "eval": []}

def log(mode, epoch, step, loss):
    seen[mode].append(loss)
    os.write(1, f"{mode} epoch {epoch} step {step} loss {loss}\\n".encode())
    print(json.dumps({"mode": mode, "epoch": epoch, "step": step, "loss": loss}), file=rows)
    events.add_scalar(f"{mode}/loss", loss, len(seen[mode]))

for epoch in range(3):
    for step in range(1, 5):
        loss = model(torch.randn(4, 2)).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        log("train", epoch, step, loss.item())
    for step in range(1, 3):
        log("eval", epoch, step, model.module(torch.randn(4, 2)).pow(2).mean().item())
rows.close()
events.close()
json.dump(seen, open(f"seen.{rank}", "w"))
"""


@pytest.mark.exhaustive
def test_every_value_of_two_ranks_with_epochs_and_evaluations_is_read(tmp_path):
    importlib.util.find_spec("torch") or unavailable("torch is not installed; .ci/run installs it")
    (tmp_path / "train.py").write_text(DDP)
    launch = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
    ]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", *launch, "--local-addr=127.0.0.1", "train.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    (tmp_path / "train.log").write_text(done.stdout)
    first, second = (json.loads((tmp_path / f"seen.{rank}").read_text()) for rank in (0, 1))
    expected = {
        f"{mode}/loss": pytest.approx(
            {step: sum(pair) / 2 for step, pair in enumerate(zip(first[mode], second[mode], strict=True), 1)},
            rel=1e-6,
        )
        for mode in ("train", "eval")
    }
    pattern = r"(?P<mode>\w+) epoch \d+ step (?P<step>\d+) loss (?P<loss>\S+)"
    for place, settings in (
        ("tensorboard", {}),
        ("metrics.jsonl", {"label": "mode"}),
        ("train.log", {"label": "mode", "pattern": pattern}),
    ):
        checks = read_checks({"METRICS": list(expected), "METRIC_SOURCE": settings})
        assert values_of(read_measurements(tmp_path / place, checks.wanted)) == expected, place
