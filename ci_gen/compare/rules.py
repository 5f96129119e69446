"""The rule for one metric: the defaults of its kind, then whatever CHECKS sets."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.metrics.series import Precision


class MetricKind(enum.Enum):
    LOSS = "loss"
    COUNT = "count"
    TIME = "time"
    THROUGHPUT = "throughput"
    MEMORY = "memory"
    OUTPUT = "output"  # of inference: tokens, text, routing
    LOGPROBS = "logprobs"

    @property
    def is_speed(self) -> bool:
        return self in (MetricKind.TIME, MetricKind.THROUGHPUT)

    @property
    def is_numerics(self) -> bool:
        """Whether the value follows from the computation alone, and not from the machine's state."""
        return not self.is_speed and self is not MetricKind.MEMORY


class Better(enum.Enum):
    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"

    @property
    def bad_side(self) -> str | None:
        return {Better.LOWER: "above", Better.HIGHER: "below"}.get(self)


class Statistic(enum.Enum):
    EACH = "each"
    MEDIAN = "median"


@dataclass(frozen=True)
class Rule:
    """The fields are the keys of a CHECKS entry. schemas/checks.json describes them."""

    kind: MetricKind = MetricKind.LOSS
    exact: bool = False
    rel_tol: float = 0.0
    abs_tol: float = 0.0
    noise_band: bool = False
    better: Better = Better.NEITHER
    statistic: Statistic = Statistic.EACH
    warmup: int | None = None  # None: the default for the statistic
    until: int | None = None
    min: float | None = None
    max: float | None = None
    golden: bool = True
    outliers: int = 0
    precision: Precision | None = None  # of a new golden; None: that of the old one, or of the runs
    provisional: bool = False  # exactness and tolerances only stand in until the golden has a band


TOLERANCES = frozenset({"rel_tol", "abs_tol"})

# The first match wins. A name is matched in lower case, with a space for each separator.
_KIND_WORDS = (
    (MetricKind.OUTPUT, r"^(generated tokens|generated text|routing indices)$"),
    (MetricKind.LOGPROBS, r"\blogprobs$"),
    (MetricKind.COUNT, r"\bnum zeros\b"),
    (MetricKind.LOSS, r"\b(loss|ppl|perplexity|nll)\b"),
    (MetricKind.TIME, r"\b(s|secs?|seconds|ms|time) per\b|\b(s|sec) (it|iter|step)$"),
    (
        MetricKind.THROUGHPUT,
        r"\b(throughput|[tg]?flops?|mfu|busbw|algbw|bandwidth|[tqfws]ps|per (s|sec|second))\b",
    ),
    (MetricKind.THROUGHPUT, r"\b(tok|tokens|samples|images|img|steps|it|iters|gb|gib) (s|sec|second)\b"),
    (MetricKind.TIME, r"\b(time|timing|runtime|latency|duration|elapsed|seconds|secs|ms|ttft|tpot)\b"),
    (MetricKind.MEMORY, r"\b(mem|memory|vram|hbm|rss)\b"),
)

_DEFAULTS = {
    MetricKind.LOSS: Rule(MetricKind.LOSS, rel_tol=0.05, noise_band=True, provisional=True),
    # The absolute term gives a count of zero some room.
    MetricKind.COUNT: Rule(MetricKind.COUNT, rel_tol=0.2, abs_tol=2, noise_band=True, provisional=True),
    MetricKind.TIME: Rule(
        MetricKind.TIME, rel_tol=0.05, noise_band=True, better=Better.LOWER, statistic=Statistic.MEDIAN
    ),
    MetricKind.THROUGHPUT: Rule(
        MetricKind.THROUGHPUT, rel_tol=0.05, noise_band=True, better=Better.HIGHER, statistic=Statistic.MEDIAN
    ),
    MetricKind.MEMORY: Rule(MetricKind.MEMORY, rel_tol=0.05, better=Better.LOWER),
    MetricKind.OUTPUT: Rule(MetricKind.OUTPUT, exact=True),
    MetricKind.LOGPROBS: Rule(MetricKind.LOGPROBS, abs_tol=0.001),
}


def kind_of(metric: str) -> MetricKind | None:
    """The kind that the name suggests, if any."""
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric)).lower().strip()
    return next((kind for kind, pattern in _KIND_WORDS if re.search(pattern, words)), None)


def rule_for(kind: MetricKind, approximate: bool, settings: Mapping[str, Any]) -> Rule:
    """Exactness or a tolerance that is set replaces the default one, and for a loss also its noise band."""
    rule = _DEFAULTS[kind]
    if settings.get("exact"):
        return replace(Rule(kind), **{**settings, "noise_band": False})
    if TOLERANCES & settings.keys():
        rule = replace(rule, rel_tol=0.0, abs_tol=0.0, noise_band=kind.is_speed, provisional=False)
    exact = rule.exact or (rule.provisional and not approximate)
    return replace(rule, **{"exact": exact and not TOLERANCES & settings.keys(), **settings})


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Key by key, except that exactness and tolerances displace each other."""
    displaced = TOLERANCES if above.get("exact") else {"exact"} if TOLERANCES & above.keys() else set()
    return {**{key: value for key, value in below.items() if key not in displaced}, **above}
