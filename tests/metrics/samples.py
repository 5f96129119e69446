"""Small files in each format, with invented values."""

import json
import struct

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

from ci_gen.metrics.read import read_measurements
from ci_gen.metrics.source import Source


def framed(data):
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", masked_crc32c(length)) + data + struct.pack("<I", masked_crc32c(data))


def event(step, tag="lm loss", at=0, **value):
    return framed(
        Event(
            step=step, wall_time=at, summary=Summary(value=[Summary.Value(tag=tag, **value)])
        ).SerializeToString()
    )


def events(points, tag="lm loss"):
    header = framed(Event(file_version="brain.Event:2").SerializeToString())
    return header + b"".join(event(step, tag, simple_value=value) for step, value in points)


def values_of(run):
    return {name: dict(series.values) for name, series in run.series.items()}


def wanting(*metrics, **source):
    return Source(metrics=metrics, **source)


def read(path, *metrics, **source):
    return values_of(read_measurements(path, wanting(*metrics, **source)))


def megatron_line(step, loss="8.312345E+00", nan_iterations=0):
    return (
        f" [2026-01-16 07:32:39.123456] iteration {step:8}/     100 | consumed samples:           48 |"
        " elapsed time per iteration (ms): 1500.0 | throughput per GPU (TFLOP/s/GPU): 494.6 |"
        f" learning rate: 1.000000E-04 | global batch size:     8 | lm loss: {loss} | loss scale: 1.0 |"
        f" grad norm: 1.234 | num zeros: 12.0 | number of nan iterations: {nan_iterations:3} |\n"
    )


MAXTEXT = """\
I0101 10:00:00.000000 1400 metric_logger.py:180] completed step: 0, seconds: 44.923, TFLOP/s/device: 17.0, \
Tokens/s/device: 1094.1, total_weights: 196608, loss: 10.871, lm_loss: 10.5, moe_lb_loss: 0.1
[Rampup Batch Size Phase] completed step: 1, seconds: 0.319, live slice count: 2, loss: 10.5
completed profiler activation/deactivation step: 2, total_weights: 196608, loss: 10.374
"""

PAXML = """\
I0508 15:25:28.482553 1407 programs.py:379] [PAX STATUS]: train_step() took 38.727223 seconds.
I0508 15:25:30.000000 1407 programs.py:379] [PAX STATUS]: train_step() took 1.5 seconds.
I0508 15:25:30.000001 1407 programs.py:400] steps/sec: 0.660000
I0508 15:25:31.000000 1407 main.py:1] [PAX STATUS]: E2E time: Elapsed time for <_main>: 90.1 seconds
"""

NCCL = """\
# nThread 1 nGpus 1 minBytes 128 maxBytes 33554432 step: 2(factor) warmup iters: 5 iters: 20
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
         128            32     float     sum      -1    21.89    0.01    0.02      0    17.61    0.03    0.04      0
node1:17:17 [0] NCCL INFO comm 0x55 rank 0 nranks 8
    33554432       8388608     float     sum      -1  1.2e+05  110.50  193.38    N/A   300.10  111.81  195.67    N/A
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 97.2775
"""

AICB = """\
comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,algbw,busbw,count
CommType.all_reduce,CommGroup.dp_group,16,8,init,None,None,,900.0,0.0,0.0,1
CommType.epoch_end,None,None,0,,None,None,,9000.0,0.0,0.0,1
CommType.all_reduce,CommGroup.dp_group,16,1073741824,step,None,None,,10.0,100.0,187.5,1
CommType.computation,None,None,"((4096, 1), (1, 8))",forward,None,None,,1.0,0.0,0.0,1
CommType.all_reduce,CommGroup.dp_group,16,1073741824,step,None,None,,50.0,20.0,37.5,1
CommType.all_gather,CommGroup.tp_group,2,4096,step,None,None,,0.5,0.01,0.005,1
CommType.epoch_end,None,None,0,,None,None,,3000.0,0.0,0.0,1
CommType.all_reduce,CommGroup.dp_group,16,1073741824,step,None,None,,10.0,100.0,187.5,1
CommType.epoch_end,None,None,0,,None,None,,2500.0,0.0,0.0,1
"""

JSONL = '{"step": 1, "lm loss": 10.8}\n{"step": 2, "lm loss": 10.5}\n'
CSV = "step,lm loss,note\n1,10.8,first\n2,10.5,\n"

TORCHTITAN = """\
[rank0]:[titan] 2026-01-16 07:32:39,123 - root - INFO - \x1b[31mstep:  1  \x1b[32mloss:  8.04910  \
\x1b[38;2;180;60;0mgrad_norm:  1.3800  \x1b[38;2;54;234;195mmemory:  1.21GiB(1.27%)  \x1b[34mtps: 1,307,282  \
\x1b[36mtflops: 1,204.50  \x1b[35mmfu: 11.50%\x1b[39m
[rank7]:[titan] 2026-01-16 07:32:39,124 - root - INFO - step:  2  loss: -2.00000  grad_norm:  1.5000  \
memory:  1.25GiB(1.31%)  tps: 7,282  tflops: 0.52  mfu: N/A
[rank0]:[titan] 2026-01-16 07:32:40,123 - root - INFO - validate step:  2  loss:  7.7518  \
memory:  1.21GiB(1.27%)  tps: 912
"""

NANOGPT = """\
step 0: train loss 3.0012, val loss 2.9918
iter 0: loss 2.9871, time 41.03ms, mfu -100.00%
iter 5: loss 2.9012, time 2.50ms, mfu 0.25%
"""


def mllog(key, value=None, time_ms=1000, **metadata):
    event = dict(namespace="", time_ms=time_ms, event_type="POINT_IN_TIME", key=key, value=value)
    return f" 0: :::MLLOG {json.dumps(event | {'metadata': dict(file='a.py', lineno=7, **metadata)})}\n"


def rows(points, name="lm loss"):
    return "".join(json.dumps({"step": step, name: value}) + "\n" for step, value in points)


def trainer_state(losses, **summary):
    history = [{"loss": float(loss), "step": step} for step, loss in losses.items()]
    history += [{**summary, "step": max(losses)}] if summary else []
    return json.dumps({"global_step": max(losses), "log_history": history}, indent=2)
