"""What Hugging Face's Trainer, Lightning and MLflow really write, against the values that they were given."""

import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from ci_gen.metrics.read import read_run
from tests.metrics.samples import read, wanting
from tests.support import unavailable

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("writers")]

WRITERS = """
import json, os
import lightning, mlflow, torch, transformers
from lightning.pytorch import loggers

seen = {"hf": {}, "lightning": {}}

class Witness(transformers.TrainerCallback):
    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            seen["hf"][state.global_step] = logs["loss"]

def train(folder, report_to, resume=None):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1, n_positions=8)
    data = [dict.fromkeys(("input_ids", "labels"), torch.arange(8) + i % 5) for i in range(64)]
    arguments = transformers.TrainingArguments(folder, max_steps=6, logging_steps=1, save_steps=3, report_to=report_to)
    trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=[Witness])
    trainer.train(resume_from_checkpoint=resume)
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
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

os.mkdir("database")
both = [loggers.CSVLogger("lightning"), loggers.TensorBoardLogger("lightning")]
database = loggers.MLFlowLogger(tracking_uri="sqlite:///" + os.path.abspath("database/mlflow.db"))
batches = torch.utils.data.DataLoader(torch.randn(6, 2), 2)
lightning.Trainer(max_epochs=2, log_every_n_steps=1, logger=[*both, database]).fit(Model(), batches, batches)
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
    ],
)
def test_each_gives_what_the_trainer_logged(written, place, metric, trainer):
    folder, seen = written
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert len(seen[trainer]) == 6
    assert read(folder / place, metric) == {metric: pytest.approx(seen[trainer], rel=1e-7)}
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_only_a_trainer_that_resumed_loses_the_checkpoints_rows(written):
    source = replace(wanting("loss", format="trainer_state"), resumed_at=3)
    assert [read_run(written[0] / name, source).first_step for name in ("resumed", "hf")] == [4, 1]
