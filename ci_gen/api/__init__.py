"""Use goldens from Python, for example in your own pytest tests.

    from ci_gen.api import assert_matches

    def test_training(tmp_path):
        losses = train(steps=50)
        assert_matches("golden.json", {"loss": losses})

Nothing here prints or exits. Bad input raises `InputError`. Plug-ins import from `ci_gen.api.clusters` and
`ci_gen.api.formats`.
"""

from ci_gen.api.comparison import ComparisonVerdict, assert_matches, compare, read_metrics
from ci_gen.api.jobs import JobInfo, list_jobs
from ci_gen.base.errors import CiGenError, InputError, Position, Problem
from ci_gen.base.plugins import PluginError
from ci_gen.compare.verdict import Finding, MetricVerdict

__all__ = [
    "CiGenError",
    "ComparisonVerdict",
    "Finding",
    "InputError",
    "JobInfo",
    "MetricVerdict",
    "PluginError",
    "Position",
    "Problem",
    "assert_matches",
    "compare",
    "list_jobs",
    "read_metrics",
]
