"""The fairseq format, run through ci-gen's contract tests. The values are invented."""

import math

from ci_gen_example_plugin.fairseq_log import FORMAT

from ci_gen.testing.formats import FormatContract

# The batch counter starts again in each epoch, and summaries and validation use bars between their fields.
LOG = """\
2026-01-16 07:32:30 | INFO | fairseq.trainer | begin training epoch 1
2026-01-16 07:32:39 | INFO | train_inner | epoch 001:    100 / 150 loss=9.655, ppl=806.2, wps=52922.4, \
num_updates=100, lr=1.25e-05, gnorm=1.543, clip=0
2026-01-16 07:32:44 | INFO | valid | epoch 001 | valid on 'valid' subset | loss 8.114 | num_updates 150
2026-01-16 07:32:45 | INFO | train | epoch 001 | loss 9.301 | ppl 630.78 | num_updates 150 | lr 1.875e-05
2026-01-16 07:32:49 | INFO | train_inner | epoch 002:     50 / 150 loss=8.25, ppl=304.44, wps=53351, \
num_updates=200, lr=2.5e-05, gnorm=1.39, clip=12.5
"""

EXPECTED = {
    "loss": {100: 9.655, 200: 8.25},
    "ppl": {100: 806.2, 200: 304.44},
    "wps": {100: 52922.4, 200: 53351},
    "lr": {100: 1.25e-05, 200: 2.5e-05},
    "gnorm": {100: 1.543, 200: 1.39},
    "clip": {100: 0, 200: 12.5},
}
DIVERGED = {"loss": {200: math.nan}, "ppl": {200: math.inf}}


class TestFairseqLog(FormatContract):
    format = FORMAT
    sample = LOG
    expected = EXPECTED
    not_finite_sample = LOG.replace("loss=8.25, ppl=304.44", "loss=nan, ppl=inf")
    not_finite_expected = DIVERGED


class TestLogOfOlderVersions(TestFairseqLog):
    """These print no time and no logger's name, and give `clip` as a percentage."""

    sample = LOG.replace("2026-01-16 07:32:39 | INFO | train_inner ", "").replace("clip=0", "clip=0%")
