"""Lint's checks of one model config as it is written, whichever rows use it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ci_gen.base.errors import InputError, Problem, ProblemCode
from ci_gen.base.message import Message
from ci_gen.base.yamlfile import key_of, position_of
from ci_gen.lint.codes import LintCode, LintFinding, as_findings
from ci_gen.plan.case_loader import CaseLoader
from ci_gen.plan.extends import section
from ci_gen.plan.model_config import ModelConfig

_MAX_QUOTED_LENGTH = 40


def model_config_findings(path: Path, cases: CaseLoader, read_by_script: bool) -> Iterator[LintFinding]:
    """Yield a finding if the model config is invalid, gives a key two values, or sets the repeats."""
    try:
        model_config = cases.model_config(path, read_by_script)
    except InputError as error:
        yield from as_findings(LintCode.INVALID_FILE, error.problems)
        return
    yield from _conflicting_key_findings(model_config)
    yield from _repeat_findings(model_config)


def _conflicting_key_findings(model_config: ModelConfig) -> Iterator[LintFinding]:
    """Yield a finding for each key that the file gives twice with different values."""
    for key in model_config.repeated:
        if key.first_value == key.value:
            continue
        message = Message.of(
            ProblemCode.CONFLICTING_KEY,
            "'{key}' is {first_value} on line {first.line} but {value} on line {again.line}",
            key=key.again,
            first_value=_describe_value(key.first_value),
            first=position_of(key.first),
            value=_describe_value(key.value),
            again=position_of(key.again),
        )
        problem = Problem(message, "The last one counts. Remove one.", position_of(key.again))
        yield LintFinding(LintCode.CONFLICTING_KEY, problem)


def _describe_value(value: object) -> str:
    """Return short text as it is, and a few words for any other value."""
    if isinstance(value, str) and len(value) <= _MAX_QUOTED_LENGTH:
        return value
    if value:
        return "one thing"
    return "empty"


def _repeat_findings(model_config: ModelConfig) -> Iterator[LintFinding]:
    """Yield a finding for each variable by which the file, or a parent, sets the number of repeats."""
    for layer in model_config.layers:
        variables = section(layer, "ENV_VARS")
        for name in ("N_REPEAT", "N_REPEATS"):
            if name not in variables:
                continue
            hint = "Repeats belong to the launcher: set 'n_repeat' in the recipe, and remove this."
            problem = Problem(f"{name} is set in a model config", hint, position_of(key_of(variables, name)))
            yield LintFinding(LintCode.REPEATS_IN_CONFIG, problem)
