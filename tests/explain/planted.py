"""Four real trainers, and the bugs and refactorings that the tests and the benchmark plant in them."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support import CI_GEN, REPO, commit_all, write_files

JOB = "net/tiny/dev/cpu"
STARTS = REPO / "ci_gen/scaffold/starts"
HF_ARGUMENTS = (
    '--output_dir "$CHECKPOINT_SAVE_PATH" --max_steps ${STEPS:-6} --save_strategy no --report_to none'
)
LIGHTNING_ARGUMENTS = (
    "fit --seed_everything 1 --trainer.max_steps ${STEPS:-6} --trainer.max_epochs -1 "
    '--trainer.default_root_dir "$OUTPUT_PATH" --trainer.enable_checkpointing false'
)
DDP_ARGUMENTS = '--train-iters ${STEPS:-6} --lr 0.05 --metrics-file "$OUTPUT_PATH/metrics.jsonl"'
# Each with its script, its command, and what else its model config needs.
TRAINERS = {
    "plain": (Path(__file__).with_name("trainer.py.txt"), "python train.py", "METRICS: [loss]"),
    "ddp": (
        REPO / "examples/torch-ddp/train.py",
        f"torchrun --nproc-per-node 2 train.py {DDP_ARGUMENTS}",
        "METRICS: [loss]",
    ),
    "hf": (STARTS / "hf/test_cases/hf/train.py.txt", f"python train.py {HF_ARGUMENTS}", "TEST_TYPE: smoke"),
    "lightning": (
        STARTS / "lightning/test_cases/lightning/train.py.txt",
        f"python train.py {LIGHTNING_ARGUMENTS}",
        "TEST_TYPE: smoke",
    ),
}


@dataclass(frozen=True)
class Change:
    trainer: str
    edits: dict  # new text for old
    expected: tuple | None = None  # step, phase and name; None for a refactoring
    rank: int = 0


def in_hf(code):
    return {"trainer.train(": f"model = trainer.model\n{code}\ntrainer.train("}


def bug(trainer, old, new, *expected, rank=0):
    return Change(trainer, {old: new}, expected, rank)


BUGS = {
    "bias": bug("plain", "init.zeros_(self.head", "init.ones_(self.head", 0, "init", "head.bias"),
    "labels": bug("plain", "(row[:-1], row[1:])", "(row[:-1], row[:-1])", 1, "data", "batch[1]"),
    "scale": bug("plain", "** -0.5", "** -0.5 * 1.1", 1, "forward", "blocks.0.core"),
    "epsilon": bug("plain", "eps=1e-5", "eps=1e-6", 1, "forward", "blocks.0.norm"),
    "no dropout": bug("plain", "Dropout(0.1)", "Dropout(0.0)", 1, "forward", "blocks.0.drop"),
    "residual": bug("plain", "x = x + self.drop(", "x = normed + self.drop(", 1, "forward", "blocks.0"),
    "smoothing": bug("plain", "2), labels)", "2), labels, label_smoothing=0.1)", 1, "forward", "loss"),
    "derivative": bug("plain", "gate * (1 - gate))", "gate)", 1, "backward", "blocks.1.mlp.1"),
    "no zeroing": bug("plain", "    optimizer.zero_grad()\n", "", 2, "backward", "embed.weight"),
    "schedule": bug("plain", "step_size=2", "step_size=3", 3, "optimizer", "embed.weight"),
    "frozen": bug(
        "plain", "W(model.parameters()", "W([*model.parameters()][:-1]", 1, "optimizer", "head.bias"
    ),
    "renamed scale": Change(
        "plain", {"self.core": "self.mix", "** -0.5": "** -0.5 * 1.1"}, (1, "forward", "blocks.0.mix")
    ),
    "ddp seed": bug(
        "ddp", "    model = nn.", "    torch.manual_seed(1)\n    model = nn.", 0, "init", "0.weight"
    ),
    "ddp same data": bug("ddp", "seed(1 + batch)", "seed(1)", 1, "data", "DistributedDataParallel", rank=1),
    "ddp activation": bug("ddp", "nn.Tanh()", "nn.ReLU()", 1, "forward", "1"),
    "ddp one rank": bug(
        "ddp",
        "    optimizer = ",
        "    model.module[2].bias.register_hook(lambda g: g * (1 + rank))\n    optimizer = ",
        *(1, "backward", "2.bias"),
        rank=1,
    ),
    "ddp momentum": bug("ddp", "momentum=0.9", "momentum=0.8", 2, "optimizer", "0.weight"),
    "hf range": bug(
        "hf", "n_layer=1", "n_layer=1, initializer_range=0.03", 0, "init", "transformer.wte.weight"
    ),
    "hf labels": bug("hf", '"labels": tokens', '"labels": tokens.flip(0)', 1, "data", "batch['labels']"),
    "hf scale": bug(
        "hf", "n_layer=1", "n_layer=1, scale_attn_weights=False", 1, "forward", "transformer.h.0.attn"
    ),
    "hf epsilon": bug(
        "hf", "n_layer=1", "n_layer=1, layer_norm_epsilon=1e-6", 1, "forward", "transformer.h.0.ln_1"
    ),
    "hf gradient": Change(
        "hf",
        in_hf("model.transformer.ln_f.bias.register_hook(lambda g: g * 2)"),
        (1, "backward", "transformer.ln_f.bias"),
    ),
    "hf beta": bug(
        "hf",
        "set_seed(args.seed)",
        "set_seed(args.seed)\nargs.adam_epsilon = 1e-6",
        1,
        "optimizer",
        "transformer.wte.weight",
    ),
    "lightning bias": bug(
        "lightning",
        "\n    def training_step",
        "        self.net[2].bias.data += 1\n\n    def training_step",
        0,
        "init",
        "net.2.bias",
    ),
    "lightning data": bug("lightning", "torch.randn(80, 8)", "torch.randn(80, 8) * 2", 1, "data", "batch"),
    "lightning late": bug(
        "lightning",
        "(self.net(batch),",
        "(self.net(batch) * (1 + (self.global_step > 2)),",
        4,
        "forward",
        "loss",
    ),
    "lightning activation": bug("lightning", "nn.Tanh()", "nn.GELU()", 1, "forward", "net.1"),
    "lightning decay": bug(
        "lightning", "weight_decay: float = 0.01", "weight_decay: float = 0.1", 1, "optimizer", "net.0.weight"
    ),
}
REFACTORINGS = {
    "rename": Change("plain", {"self.blocks": "self.layers", "self.core": "self.mix", "Core": "Mixer"}),
    "wrap": Change(
        "plain",
        {
            "self.core = Core()": "self.core = Core()\n        self.norm = nn.Sequential(nn.Identity(), self.norm)"
        },
    ),
    "reorder": Change(
        "plain",
        {
            "        self.core = Core()\n": "",
            "        self.norm = nn": "        self.core = Core()\n        self.norm = nn",
            "W(model.parameters()": "W([*model.parameters()][::-1]",
            "self.query": "self.swapped",
            "self.key": "self.query",
            "self.swapped": "self.key",
        },
    ),
    "recompute": Change(
        "plain",
        {
            "x = block(x)": "x = checkpoint(block, x, use_reentrant=False)",
            "import torch\n": "import torch\nfrom torch.utils.checkpoint import checkpoint\n",
        },
    ),
    "ddp nest": Change(
        "ddp", {"nn.Linear(16, 32), nn.Tanh(),": "nn.Sequential(nn.Linear(16, 32), nn.Tanh()),"}
    ),
    "lightning loss module": Change(
        "lightning", {"torch.nn.functional.mse_loss": "torch.nn.MSELoss()", "self.net": "self.body"}
    ),
    "hf wrap": Change("hf", in_hf("model.transformer.ln_f = torch.nn.Sequential(model.transformer.ln_f)")),
}


def make_trainer(root, trainer, model_config="", edits=None, config=""):
    """Writes and commits a project with that trainer."""
    script, command, settings = TRAINERS[trainer]
    recipe = f"spec:\n  model: net\n  command: >-\n    {command.replace('{', '{{').replace('}', '}}')}\n"
    recipe += "products: [{test_case: tiny, environment: dev, scope: mr, platforms: cpu, n_repeat: 1}]\n"
    files = {
        "ci-gen.yaml": config,
        ".gitignore": "results\n",
        "recipes/net.yaml": recipe,
        "test_cases/net/tiny/model_config.yaml": f"{settings}\nENV_VARS: {{OMP_NUM_THREADS: 1}}\n{model_config}",
        "train.py": script.read_text(),
    }
    write_files(root, files)
    edit(root, edits or {})
    commit_all(root)


def edit(root, edits):
    path = Path(root, "train.py")
    text = path.read_text()
    for old, new in edits.items():
        assert old in text, old
        text = text.replace(old, new)
    path.write_text(text)


def is_right(change, difference):
    if change.expected is None or difference is None:
        return change.expected is difference
    found = (difference["step"], difference["phase"], difference["name"])
    return (found, difference["rank"]) == (change.expected, change.rank)


# Put before a trainer, this notes its typical step time and a hash of its last weights.
MEASURING = """
import atexit, hashlib, json, os, statistics, time
from torch.optim.optimizer import register_optimizer_step_post_hook

_times, _weights = [], []

def _note(optimizer, *_):
    _times.append(time.perf_counter())
    _weights[:] = [weight.detach() for group in optimizer.param_groups for weight in group["params"]]

def _write():
    seconds = statistics.median(after - before for before, after in zip(_times, _times[1:]))
    weights = hashlib.sha256(repr([weight.tolist() for weight in _weights]).encode()).hexdigest()
    with open(os.environ["OUTPUT_PATH"] + "/measured." + os.environ.get("RANK", "0"), "w") as file:
        json.dump({"seconds": seconds, "weights": weights}, file)

register_optimizer_step_post_hook(_note)
atexit.register(_write)
"""


def measure(root, trainer, steps, edits=None):
    """Returns what MEASURING notes without and with tracing, and the size of the largest trace."""
    make_trainer(root, trainer, edits=edits)
    (root / "train.py").write_text(MEASURING + (root / "train.py").read_text())
    commit_all(root)
    env = {**os.environ, "STEPS": str(steps)}
    for command in ("launch", "explain"):
        done = subprocess.run([CI_GEN, command, JOB], cwd=root, env=env, capture_output=True, text=True)
        assert done.returncode < 2, done.stdout + done.stderr
    plain = next(root.glob("results/net*/**/measured.0"))
    traced = max(root.glob("results/.explain/**/measured.0"), key=lambda path: path.stat().st_mtime)
    size = max(path.stat().st_size for path in root.glob("results/.explain/**/*.trace"))
    return json.loads(plain.read_text()), json.loads(traced.read_text()), size
