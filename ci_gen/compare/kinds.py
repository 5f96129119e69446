"""What a metric measures, and what its name says about that.

Time, throughput and memory may improve without limit, so a wrong guess of one of them would hide a
regression. A name gets one of these kinds only if that is what it ends in, and no word in it raises a doubt.
"""

from __future__ import annotations

import enum
import functools
import re
from typing import Literal


class MetricKind(enum.Enum):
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


def _any(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_LOSS = _any("loss losses ppl perplexity nll")
_TIME = _any("time timing runtime walltime latency duration elapsed ttft tpot")
_TIME_UNIT = _any("seconds secs? ms msec millis milliseconds microseconds")
_RATE = _any("throughput tflops mfu hfu busbw algbw bandwidth [tqfws]ps")
_MEMORY = _any("mem memory vram hbm rss")
_SECOND = _any("s secs? seconds?")
_WORK = _any(
    "tok toks tokens samples examples images imgs? frames words seqs sequences batches steps it iters? "
    "iterations items requests req queries [kmgt]i?b bytes [gtp]?flops?"
)
# These may follow the word that names the kind: which part of what, on what, and summed up how.
_DETAIL = _any(
    r"\d+ p avg average mean median min max peak total sum last current ema smoothed overall e2e "
    "train training val valid validation eval test infer inference predict step iter iteration epoch batch "
    "forward backward fwd bwd data load loading dataloader optimizer optim update compute comm io "
    "checkpoint save generation prefill decode wall cpu gpu cuda tpu device host node rank local global in "
    "this running rolling actor critic policy"
)
_AMOUNT = _any(
    "allocated alloc reserved used usage use active inactive util utilization footprint consumption "
    "peaked delta cached (mega|giga)?bytes [kmgt]i?b pct percent"
)
# With one of these, the name may be about quality, the data or a setting, or its better side is the other.
_DOUBT = _any(
    "acc accuracy scores? rewards? returns? precision recall f1 auc ap map iou miou ssim psnr bleu rouge "
    "mrr ndcg wer cer mse mae rmse err errors? fail failed failures? faults drop dropped drops retries "
    "cost dollars joules predicted pred free avail available remaining left saved saving savings spare "
    "headroom between over vs inverse inv limit budget threshold timeout target std var ratio gain "
    "improvement speedup efficiency overlap overlapped hidden ooms? latent rms"
)
# Times and widths of what is modelled, not of the run.
_MODELLED = _any("survival alive episode ep audio speech video utterance diffusion decay air sim kde mmd")
_END = rf"(?: {_DETAIL})*(?: per(?: \w+)+)?$"

# The first match wins. A name is matched in lower case, with a space between its words.
_TWO_SIDED = (
    (MetricKind.OUTPUT, r"^(generated tokens|generated text|routing indices)$"),
    (MetricKind.LOGPROBS, r"\blogprobs$"),
    (MetricKind.COUNT, r"\bnum zeros\b"),
    (MetricKind.OTHER, rf"\b{_LOSS} (scale|weight|coef)"),
    (MetricKind.LOSS, rf"\b{_LOSS}\b"),
)
_ONE_SIDED = (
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
    rf"(?i)(?<![a-z])({_WORK}) ?/ ?(?={_any('ms msec millis milliseconds')}(?![a-z]))"
)
# In these groups of metrics, each one is the time of the phase that it names.
_TIMERS = re.compile(r"(timing|timers?)(_s|_ms)?/", re.IGNORECASE)
_NO_PHASE = _any(f"{_WORK} num count calls fraction pct percent rate per {_RATE}")


# These turn a timing into another number that a clock decides, whose better side may be either.
_SPREAD = _any("std stdev stddev var variance jitter spread iqr mad")
_DERIVED = _any(
    "between ratio factor gain improvement drop efficiency overlap overlapped hidden remaining left saved"
)
_DERIVATIONS: tuple[tuple[Literal["spread", "other"], str], ...] = (
    ("spread", rf"\b{_SPREAD}\b"),
    ("other", rf"\bbetween \w+|\b{_DERIVED}\b"),
)
_OF_A_CLOCK = re.compile(
    rf"\b(speedup|timestamp|wallclock|wall clock)\b|\beta (s|{_TIME_UNIT})$|^time metrics "
    rf"|\b({_WORK}|train|training|step|gen|generation|decode|prefill|inference|eval) speed$"
    rf"|(?<!\btime)\b{_WORK} per (\w+ )?({_TIME}|{_TIME_UNIT}|min|minute|hour)$|^1 time$|\b(itl|tbt|e2el)\b"
)


@functools.lru_cache(maxsize=4096)
def kind_of(metric: str) -> MetricKind | None:
    """The kind that the name says, if it says one."""
    words = _words(_SLASH_FOR_PER.sub(r"\1 per ", metric)).removesuffix(
        " vs samples"
    )  # Megatron-LM's copy on another axis
    patterns = _TWO_SIDED if re.search(rf"\b{_DOUBT}\b", words) else (*_TWO_SIDED, *_ONE_SIDED)
    kind = next((kind for kind, pattern in patterns if re.search(pattern, words)), None)
    is_phase = not re.search(rf"\b(?!reward)({_DOUBT}|{_NO_PHASE})\b", words)
    if kind is None and is_phase and _TIMERS.match(metric):
        return MetricKind.TIME
    return None if kind is MetricKind.OTHER else kind


@functools.lru_cache(maxsize=4096)
def derived_timing(metric: str) -> Literal["spread", "other"] | None:
    """Say whether a name with no kind is that of a number computed from timings, and of which sort."""
    if kind_of(metric) is not None:
        return None
    words = _words(_SLASH_FOR_PER.sub(r"\1 per ", metric))
    for sort, extra in _DERIVATIONS:
        rest = " ".join(re.sub(extra, " ", words).split())
        kind = kind_of(rest) if rest != words else None
        if kind and kind.is_speed:
            return sort
    is_of_quality = re.search(rf"\b(?!speedup){_DOUBT}\b", words)
    return "other" if _OF_A_CLOCK.search(words) and not is_of_quality else None


def is_doubtful(metric: str) -> bool:
    """Whether the name has a word of time, throughput or memory, and still says no kind."""
    hints = rf"\b({_TIME}|{_TIME_UNIT}|{_RATE}|{_MEMORY}|[tg]?flops?|(per|{_WORK}) {_SECOND})\b"
    return kind_of(metric) is None and bool(re.search(hints, _words(metric)))


def _words(metric: str) -> str:
    plain = re.sub(r"(?i)[kmgt]ib\b|[tgp]?flops|iou", lambda word: word[0].capitalize(), metric)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?<!\b[fFeE])(?<!_[fFeE])(?=\d)", " ", plain)
    return re.sub(r"[\W_]+", " ", spaced).lower().strip()
