"""The kinds of metric, and how a metric's kind is inferred from its name.

Time, throughput and memory may improve without limit, so wrongly guessing one of them would hide a
regression. A name gets one of these kinds only if it ends in a word for it, and no other word raises a doubt.
"""

from __future__ import annotations

import enum
import functools
import re
from typing import Literal


class MetricKind(enum.Enum):
    """What a metric measures, which gives its rule the defaults."""

    LOSS = "loss"
    COUNT = "count"
    TIME = "time"
    THROUGHPUT = "throughput"
    MEMORY = "memory"
    OUTPUT = "output"  # of inference: tokens, text, routing
    LOGPROBS = "logprobs"
    OTHER = "other"

    @property
    def is_speed(self) -> bool:
        return self in (MetricKind.TIME, MetricKind.THROUGHPUT)

    @property
    def is_numerics(self) -> bool:
        """Whether the value follows from the computation alone, and not from the machine's state."""
        return not self.is_speed and self is not MetricKind.MEMORY


def _any_of(words: str) -> str:
    """Return a regular expression that matches any of these space-separated ones."""
    return f"(?:{'|'.join(words.split())})"


_LOSS = _any_of("loss losses ppl perplexity nll")
_TIME = _any_of("time timing runtime walltime latency duration elapsed ttft tpot")
_TIME_UNIT = _any_of("seconds secs? ms msec millis milliseconds microseconds")
_RATE = _any_of("throughput tflops mfu hfu busbw algbw bandwidth [tqfws]ps")
_MEMORY = _any_of("mem memory vram hbm rss")
_SECOND = _any_of("s secs? seconds?")
_WORK = _any_of(
    "tok toks tokens samples examples images imgs? frames words seqs sequences batches steps it iters? "
    "iterations items requests req queries [kmgt]i?b bytes [gtp]?flops?"
)
# These may follow the word that names the kind. They give the statistic, the phase or the device.
_DETAIL = _any_of(
    r"\d+ p avg average mean median min max peak total sum last current ema smoothed overall e2e "
    "train training val valid validation eval test infer inference predict step iter iteration epoch batch "
    "forward backward fwd bwd data load loading dataloader optimizer optim update compute comm io "
    "checkpoint save generation prefill decode wall cpu gpu cuda tpu device host node rank local global in "
    "this running rolling actor critic policy"
)
_AMOUNT = _any_of(
    "allocated alloc reserved used usage use active inactive util utilization footprint consumption "
    "peaked delta cached (mega|giga)?bytes [kmgt]i?b pct percent"
)
# A name with one of these may be about quality, the data or a setting, or have the opposite better side.
_DOUBT = _any_of(
    "acc accuracy scores? rewards? returns? precision recall f1 auc ap map iou miou ssim psnr bleu rouge "
    "mrr ndcg wer cer mse mae rmse err errors? fail failed failures? faults drop dropped drops retries "
    "cost dollars joules predicted pred free avail available remaining left saved saving savings spare "
    "headroom between over vs inverse inv limit budget threshold timeout target std var ratio gain "
    "improvement speedup efficiency overlap overlapped hidden ooms? latent rms"
)
# After one of these, a time or a bandwidth belongs to what is modelled, and not to the run.
_MODELLED = _any_of("survival alive episode ep audio speech video utterance diffusion decay air sim kde mmd")
_END = rf"(?: {_DETAIL})*(?: per(?: \w+)+)?$"

# A name is matched in lower case, with a space between its words. The first match wins, so a pattern
# for OTHER is an exception to the patterns after it.
_NUMERICS_PATTERNS = (
    (MetricKind.OUTPUT, r"^(generated tokens|generated text|routing indices)$"),
    (MetricKind.LOGPROBS, r"\blogprobs$"),
    (MetricKind.COUNT, r"\bnum zeros\b"),
    (MetricKind.OTHER, rf"\b{_LOSS} (scale|weight|coef)"),
    (MetricKind.LOSS, rf"\b{_LOSS}\b"),
)
_SPEED_AND_MEMORY_PATTERNS = (
    (MetricKind.THROUGHPUT, rf"\w per {_SECOND}{_END}"),
    (
        MetricKind.OTHER,
        rf"\bper {_SECOND}\b|^1 |^time (step|iter|iteration|batch|epoch)$|\btotal (\w+ )?tflops$",
    ),
    (MetricKind.OTHER, rf"\b{_MODELLED} (time|duration|{_TIME_UNIT}|bandwidth)\b|\bkernel bandwidth"),
    (MetricKind.OTHER, rf"(?<!\btime)\b{_WORK} per (\w+ )?({_TIME}|{_TIME_UNIT})\b"),
    (MetricKind.TIME, rf"\b({_TIME}|(?<!\w )s) per \w|\b{_TIME}( \w+)+ {_WORK} {_SECOND}$"),
    (
        MetricKind.THROUGHPUT,
        rf"\b({_WORK} {_SECOND}|{_RATE}( pct| percent| [gm]bps)?|flops utilization){_END}",
    ),
    (MetricKind.TIME, rf"\b({_TIME}|{_TIME_UNIT})( {_DETAIL})*( s| us| ns| minutes| hours)?{_END}"),
    (MetricKind.TIME, rf"\b(s|sec) (it|iter|step)$|\b{_TIME}( to)? first token$|\b{_TIME}( \w+)+ s$"),
    (MetricKind.MEMORY, rf"\b{_MEMORY}( {_DETAIL}| {_AMOUNT})*( allocated count)?{_END}"),
)
_SLASH_FOR_PER = re.compile(
    rf"(?i)(?<![a-z])({_WORK}) ?/ ?(?={_any_of('ms msec millis milliseconds')}(?![a-z]))"
)
# A metric with this prefix is the time of the phase that it names, as in "timing/forward".
_TIMER_GROUP = re.compile(r"(timing|timers?)(_s|_ms)?/", re.IGNORECASE)
_NOT_A_PHASE = _any_of(f"{_WORK} num count calls fraction pct percent rate per {_RATE}")


# These words turn a timing into another number that depends on a clock.
_SPREAD = _any_of("std stdev stddev var variance jitter spread iqr mad")
_DERIVED = _any_of(
    "between ratio factor gain improvement drop efficiency overlap overlapped hidden remaining left saved"
)
_DERIVATIONS: tuple[tuple[Literal["spread", "other"], str], ...] = (
    ("spread", rf"\b{_SPREAD}\b"),
    ("other", rf"\bbetween \w+|\b{_DERIVED}\b"),
)
_CLOCK_DEPENDENT = re.compile(
    rf"\b(speedup|timestamp|wallclock|wall clock)\b|\beta (s|{_TIME_UNIT})$|^time metrics "
    rf"|\b({_WORK}|train|training|step|gen|generation|decode|prefill|inference|eval) speed$"
    rf"|(?<!\btime)\b{_WORK} per (\w+ )?({_TIME}|{_TIME_UNIT}|min|minute|hour)$|^1 time$|\b(itl|tbt|e2el)\b"
)


@functools.lru_cache(maxsize=4096)
def kind_of(metric: str) -> MetricKind | None:
    """Return the kind that the metric's name implies, or None if it implies none for certain."""
    words = _normalize(_SLASH_FOR_PER.sub(r"\1 per ", metric))
    words = words.removesuffix(" vs samples")  # Megatron-LM logs a copy of a metric on another axis.

    patterns = list(_NUMERICS_PATTERNS)
    if not re.search(rf"\b{_DOUBT}\b", words):
        patterns.extend(_SPEED_AND_MEMORY_PATTERNS)
    for kind, pattern in patterns:
        if re.search(pattern, words):
            return None if kind is MetricKind.OTHER else kind

    # Computing the reward is a phase, although the word raises a doubt elsewhere.
    names_a_phase = not re.search(rf"\b(?!reward)({_DOUBT}|{_NOT_A_PHASE})\b", words)
    if names_a_phase and _TIMER_GROUP.match(metric):
        return MetricKind.TIME
    return None


@functools.lru_cache(maxsize=4096)
def derived_timing(metric: str) -> Literal["spread", "other"] | None:
    """Return how a metric with no kind is computed from timings, or None if its name does not say so.

    "spread" is their scatter, such as a standard deviation. "other" is any other number that depends on a
    clock, such as a speedup, whose better side may be either.
    """
    if kind_of(metric) is not None:
        return None
    words = _normalize(_SLASH_FOR_PER.sub(r"\1 per ", metric))
    for derivation, pattern in _DERIVATIONS:
        remaining_words = " ".join(re.sub(pattern, " ", words).split())
        if remaining_words == words:
            continue
        kind = kind_of(remaining_words)
        if kind and kind.is_speed:
            return derivation

    may_be_about_quality = re.search(rf"\b(?!speedup){_DOUBT}\b", words)
    if _CLOCK_DEPENDENT.search(words) and not may_be_about_quality:
        return "other"
    return None


def is_doubtful(metric: str) -> bool:
    """Return whether the name has a word for time, throughput or memory, and still implies no kind."""
    if kind_of(metric) is not None:
        return False
    hints = rf"\b({_TIME}|{_TIME_UNIT}|{_RATE}|{_MEMORY}|[tg]?flops?|(per|{_WORK}) {_SECOND})\b"
    return re.search(hints, _normalize(metric)) is not None


def _normalize(metric: str) -> str:
    """Return the name in lower case with a space between its words: "stepTime_p95" gives "step time p 95"."""
    # Keep words such as GiB, TFLOPs and IoU from being split like camel case.
    name = re.sub(r"(?i)[kmgt]ib\b|[tgp]?flops|iou", lambda match: match[0].capitalize(), metric)
    # Split camel case, and a number from the letters before it, except in names such as f1 and e2e.
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?<!\b[fFeE])(?<!_[fFeE])(?=\d)", " ", name)
    return re.sub(r"[\W_]+", " ", name).lower().strip()
