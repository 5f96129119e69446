"""Reading 2 of 20 tags from a million events, checksums on: ci-gen beside TensorBoard's EventAccumulator.

It also follows the file as it grows, in 1,000 pieces. Each runs as a whole process, and all must agree on
what they read. Usage: python benchmarks/events.py [events]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

TAGS = ["lm loss", "num-zeros", *(f"timer {number}" for number in range(18))]

WRITE = """
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import Summary
writer = RecordWriter(folder + "/events.out.tfevents.1.host")
for step in range(1, events // len(tags) + 1):
    for index, tag in enumerate(tags):
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=index + 10 / step)])
        writer.write(Event(wall_time=1e9 + step, step=step, summary=summary).SerializeToString())
writer.close()
points = []
"""
OURS = """
from pathlib import Path
from ci_gen.compare.checks import Checks
from ci_gen.metrics.read import read_measurements
run = read_measurements(Path(folder), Checks(metrics=tuple(tags[:2])).wanted)
points = [point for tag in tags[:2] for point in run.series[tag].values.items()]
"""
FOLLOWING = """
from pathlib import Path
from ci_gen.metrics.source import Source
from ci_gen.metrics.follow import Follower
whole, growing = Path(folder, "events.out.tfevents.1.host"), Path(folder + "-growing")
growing.mkdir()
follower, curves = Follower(growing, Source(metrics=tuple(tags[:2]))), {tag: {} for tag in tags[:2]}
with whole.open("rb") as source, (growing / whole.name).open("wb", buffering=0) as copy:
    while copy.write(source.read(whole.stat().st_size // 1000 + 1)):
        for tag, series in follower.new().series.items():
            curves[tag].update(series.values)
points = [point for curve in curves.values() for point in curve.items()]
"""
THEIRS = """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
accumulator = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
points = [(event.step, event.value) for tag in tags[:2] for event in accumulator.Scalars(tag)]
"""
REPORT = """
import resource
usage = resource.getrusage(resource.RUSAGE_SELF)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, len(points), hash(tuple(points)))
"""


def measure(code, folder, events):
    """CPU seconds, peak MiB, and a digest of the points."""
    program = f"folder, events, tags = {folder!r}, {events}, {TAGS!r}{code}{REPORT}"
    done = subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True)
    seconds, memory, *digest = done.stdout.split()
    return float(seconds), float(memory), digest


def main():
    events = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/run"
        Path(folder).mkdir()
        measure(WRITE, folder, events)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        ours, theirs = measure(OURS, folder, events), measure(THEIRS, folder, events)
        followed = measure(FOLLOWING, folder, events)
    if not ours[2] == theirs[2] == followed[2]:
        sys.exit(f"the readers disagree: {ours[2]}, {theirs[2]} and {followed[2]}")
    print(f"2 of {len(TAGS)} tags from {events:,} events ({size / 1e6:.0f} MB)")
    results = {"ci-gen": ours, "ci-gen, following": followed, "EventAccumulator": theirs}
    for name, (seconds, memory, _) in results.items():
        print(f"  {name:18}{seconds:7.2f} CPU s{memory:7.0f} MiB")
    print(f"  {theirs[0] / ours[0]:.1f} times faster (goal: 8, in under 100 MiB)")
    print(f"  following costs {followed[0] / ours[0]:.1f} times one reading (goal: at most 2)")


if __name__ == "__main__":
    main()
