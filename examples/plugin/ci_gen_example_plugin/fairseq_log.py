"""The training lines of fairseq's `--log-format simple`. The step is `num_updates`.

... | train_inner | epoch 001:    100 / 487 loss=4.655, ppl=25.2, num_updates=100, lr=0.0001, gnorm=1.5
"""

import re

from ci_gen.api.formats import Collector, Cursor, Format

_LINE = re.compile(r"epoch \d+: +\d+ / \d+ (?P<fields>.*\bnum_updates=(?P<step>\d+),.*)")
_FIELD = re.compile(r"(\w+)=([^\s,%]+)")


def recognises(text: str) -> bool:
    """Return whether a part of a log has a training line of fairseq."""
    return bool(_LINE.search(text))


def read(cursor: Cursor, collector: Collector) -> None:
    """Add each field of the log's new training lines as a metric."""
    for position, line in cursor.log_lines("num_updates="):
        match = _LINE.search(line)
        if match is None:
            continue
        for name, text in _FIELD.findall(match["fields"]):
            if name != "num_updates":
                collector.add_text(name, int(match["step"]), text, position)


FORMAT = Format(name="fairseq", recognises=recognises, read=read)
