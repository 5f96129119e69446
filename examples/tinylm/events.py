"""Writes TensorBoard events."""

import sys

# Where PyTorch is installed, tensorboardX imports it, which takes longer than the training.
sys.modules.setdefault("torch", None)

from tensorboardX import FileWriter  # noqa: E402
from tensorboardX.proto.summary_pb2 import Summary  # noqa: E402


class EventWriter(FileWriter):
    """Unlike SummaryWriter.add_scalar, keeps the space in a name such as 'lm loss'."""

    def log(self, step, values):
        for name, value in values.items():
            self.add_summary(Summary(value=[Summary.Value(tag=name, simple_value=value)]), step)
