"""Lists the built-in formats, and finds a format by its name among them and the installed plug-ins."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ci_gen.base.errors import InputError, Position, bad_input, suggest
from ci_gen.base.plugins import PluginError, load_plugin, plugin_error, plugin_names
from ci_gen.metrics.collector import Collector
from ci_gen.metrics.cursor import Cursor
from ci_gen.metrics.formats import (
    aicb,
    columns,
    csv,
    json,
    jsonl,
    maxtext,
    megatron,
    mlflow,
    mllog,
    nanogpt,
    nccl,
    pattern,
    paxml,
    tensorboard,
    torchtitan,
    trainer_state,
)
from ci_gen.metrics.formats.interface import Format
from ci_gen.metrics.source import Source

logger = logging.getLogger(__name__)

PLUGIN_GROUP = "ci_gen.formats"

# The formats that METRIC_SOURCE can name. A new one also goes into the examples in schemas/checks.json.
BUILT_IN_FORMATS = (
    tensorboard.FORMAT,
    mlflow.FORMAT,
    jsonl.FORMAT,
    trainer_state.FORMAT,
    json.FORMAT,
    aicb.FORMAT,
    csv.FORMAT,
    columns.FORMAT,
    megatron.FORMAT,
    maxtext.FORMAT,
    paxml.FORMAT,
    torchtitan.FORMAT,
    nanogpt.FORMAT,
    mllog.FORMAT,
    nccl.FORMAT,
)
_BUILT_IN_BY_NAME = {format_.name: format_ for format_ in BUILT_IN_FORMATS}
# These are chosen by ci-gen itself, and cannot be named.
_INTERNAL_FORMATS = (pattern.FORMAT, json.RESULTS_FORMAT)


@dataclass(frozen=True)
class LoadedPlugins:
    """The formats of the plug-ins that could be loaded, and the errors of the others by name."""

    formats: list[Format]
    errors: dict[str, PluginError]


def format_of(source: Source) -> Format | None:
    """Return the format that METRIC_SOURCE asks for, or None if it leaves that to the files' content."""
    if source.patterns:
        return pattern.FORMAT
    if source.format:
        return format_named(source.format)
    return None


def format_named(name: str) -> Format:
    """Return a built-in format, or load a plug-in. Raises if the name is unknown or the plug-in is broken."""
    if name in _BUILT_IN_BY_NAME:
        return _BUILT_IN_BY_NAME[name]
    _check_name(name, position=None)
    return _load_plugin_format(name)


def check_format_setting(name: str, fields: Sequence[str], position: Position | None) -> None:
    """Raise if METRIC_SOURCE names an unknown format, or names fields that its format cannot have.

    A plug-in is imported only if there are fields, so that a broken one does not stop a config from loading.
    """
    _check_name(name, position)
    if fields and not format_named(name).has_fields:
        raise bad_input(
            f"the format '{name}' has no field '{fields[0]}'",
            "Take 'step', 'label' and 'where' out, or read the file with a pattern.",
            position,
        )


def _check_name(name: str, position: Position | None) -> None:
    if name in _BUILT_IN_BY_NAME or name in plugin_format_names():
        return
    suggestion = suggest(name, [*_BUILT_IN_BY_NAME, *plugin_format_names()])
    hint = f"{suggestion} If a plug-in provides it, install that package beside ci-gen."
    raise bad_input(f"unknown format '{name}' in METRIC_SOURCE", hint, position)


def is_plugin(format_: Format) -> bool:
    """Return whether a format comes from another package."""
    return format_ not in BUILT_IN_FORMATS and format_ not in _INTERNAL_FORMATS


def plugin_format_names() -> list[str]:
    """Return the names of the installed plug-ins. One that has a built-in format's name is ignored."""
    return [name for name in plugin_names(PLUGIN_GROUP) if name not in _BUILT_IN_BY_NAME]


def load_all_plugins() -> LoadedPlugins:
    """Load every installed plug-in. A broken one does not keep the others from loading."""
    formats = []
    errors = {}
    for name in plugin_format_names():
        try:
            formats.append(_load_plugin_format(name))
        except PluginError as error:
            logger.debug("skipping the format '%s', whose plug-in cannot be loaded", name)
            errors[name] = error
    return LoadedPlugins(formats, errors)


@functools.cache
def _load_plugin_format(name: str) -> Format:
    """Return a plug-in's format, wrapped so that its failures become errors that name it."""
    format_ = load_plugin(PLUGIN_GROUP, name, Format)
    _check_plugin_format(name, format_)

    def read(cursor: Cursor, collector: Collector) -> None:
        collector.enable_type_checks()
        # An InputError is the reader's way to say what is wrong with the file.
        with _blame_plugin(name, f"failed to read {cursor.file}", allowed=(InputError,)):
            format_.read(cursor, collector)

    return replace(
        format_,
        read=read,
        recognises=_guard_detector(name, format_.recognises),
        recognises_file=_guard_detector(name, format_.recognises_file),
    )


def _check_plugin_format(name: str, format_: Format) -> None:
    """Raise if a field of a plug-in's format would make ci-gen's own code fail."""
    if format_.name != name:
        problem = f"must have the name of its entry point, but its Format is named {format_.name!r}"
        raise plugin_error(PLUGIN_GROUP, name, problem)
    if not isinstance(format_.priority, int):
        raise plugin_error(PLUGIN_GROUP, name, f"must have an int as its priority, not {format_.priority!r}")
    if format_.file_glob is not None and not _is_name_glob(format_.file_glob):
        problem = f"must have a glob for file names as its file_glob, not {format_.file_glob!r}"
        raise plugin_error(PLUGIN_GROUP, name, problem)


def _is_name_glob(glob: object) -> bool:
    return isinstance(glob, str) and glob != "" and "/" not in glob and "**" not in glob


def _guard_detector(name: str, detector: Callable[..., bool] | None) -> Callable[..., bool] | None:
    """Return a detector that raises only PluginError."""
    if detector is None:
        return None

    def guarded(*arguments: Any) -> bool:
        with _blame_plugin(name, "failed to detect its format"):
            return bool(detector(*arguments))

    return guarded


@contextlib.contextmanager
def _blame_plugin(name: str, failure: str, allowed: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn any exception but the allowed ones into an error that names the plug-in.

    That includes SystemExit, with which a plug-in could end ci-gen with the exit code of a pass.
    """
    try:
        yield
    except allowed:
        raise
    except (Exception, SystemExit) as error:
        raise plugin_error(PLUGIN_GROUP, name, f"{failure}: {type(error).__name__}: {error}") from error
