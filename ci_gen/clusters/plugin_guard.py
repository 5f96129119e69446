"""Turns the bugs of a plug-in's back end into errors that name the plug-in."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ci_gen.base.errors import CiGenError, Interrupted
from ci_gen.base.plugins import plugin_error
from ci_gen.clusters.hosts.host import Unreachable
from ci_gen.clusters.registry import PLUGIN_GROUP

_CI_GEN_FOLDER = Path(__file__).parents[1]


@contextlib.contextmanager
def blame_plugin(plugin_name: str, action: str) -> Iterator[None]:
    """Raise a PluginError in place of any exception that the Backend interface does not provide for."""
    try:
        yield
    except (CiGenError, Unreachable, Interrupted):
        raise
    except (Exception, SystemExit) as error:
        # The exception's own text is left out, because it may quote a secret.
        problem = f"failed in {action} with an unexpected {type(error).__name__}{_location(error)}"
        raise plugin_error(PLUGIN_GROUP, plugin_name, problem) from error


def guard_method(
    plugin_name: str, backend: object, method_name: str, is_valid_result: Callable[[Any], bool]
) -> None:
    """Replace a method of this one object with a version that checks what it raises and returns."""
    method = getattr(backend, method_name)

    @functools.wraps(method)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        with blame_plugin(plugin_name, f"{method_name}()"):
            result = method(*arguments, **keywords)
        if not is_valid_result(result):
            problem = f"returned an invalid {type(result).__name__} from {method_name}()"
            raise plugin_error(PLUGIN_GROUP, plugin_name, problem)
        return result

    setattr(backend, method_name, guarded)


def _location(error: BaseException) -> str:
    """Return " at FILE:LINE" for the line of the plug-in that ci-gen called, or "" if it is not known."""
    for frame in traceback.extract_tb(error.__traceback__):
        is_recorded_by_ci_gen = Path(frame.filename).is_relative_to(_CI_GEN_FOLDER)
        if not is_recorded_by_ci_gen and frame.filename != contextlib.__file__:
            return f" at {frame.filename}:{frame.lineno}"
    return ""
