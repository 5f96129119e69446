"""All that a package needs to add a format of metrics to ci-gen.

Define a `Format`, and name it in the entry point group `ci_gen.formats`, under the format's own name:

    [project.entry-points."ci_gen.formats"]
    fairseq = "my_package.fairseq_log:FORMAT"

`ci_gen.testing.formats.FormatContract` tests it.
"""

from ci_gen.base.errors import Position, bad_input
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.rows import add_row

__all__ = ["Collector", "Cursor", "Format", "Position", "add_row", "bad_input"]
