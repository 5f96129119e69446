"""Finds and loads the plug-ins that other packages declare as entry points."""

from __future__ import annotations

import functools
import logging
from typing import TYPE_CHECKING, TypeVar

from ci_gen.base.errors import InputError, Problem

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

logger = logging.getLogger(__name__)

T = TypeVar("T")


class PluginError(InputError):
    """A plug-in cannot be loaded, or does not do what its interface asks."""


def plugin_names(group: str) -> list[str]:
    """Return the names of the installed plug-ins of an entry point group, without importing them."""
    return sorted(_entry_points(group))


def load_plugin(group: str, name: str, expected_type: type[T]) -> T:
    """Import a plug-in and return the object that its entry point names."""
    candidates = _entry_points(group)[name]
    if len(candidates) > 1:
        packages = " and ".join(sorted(_package_of(candidate) for candidate in candidates))
        message = f"the packages {packages} both provide a plug-in named '{name}'"
        raise PluginError(Problem(message, "Uninstall one of them."))

    entry_point = candidates[0]
    logger.debug("loading the plug-in '%s' from %s", name, entry_point.value)
    try:
        plugin = entry_point.load()
    except (Exception, SystemExit) as error:
        raise plugin_error(group, name, f"cannot be loaded: {type(error).__name__}: {error}") from error

    if not isinstance(plugin, expected_type):
        problem = f"must be a {expected_type.__name__}, but {entry_point.value} is a {type(plugin).__name__}"
        raise plugin_error(group, name, problem)
    return plugin


def plugin_error(group: str, name: str, problem: str) -> PluginError:
    """Return an error that names a plug-in and its package. `problem` completes the sentence."""
    package = _package_of(_entry_points(group)[name][0])
    message = f"the plug-in '{name}' of the package {package} {problem}"
    return PluginError(Problem(message, f"Upgrade or uninstall {package}, or report this to its authors."))


@functools.cache
def _entry_points(group: str) -> dict[str, list[EntryPoint]]:
    # This import and the search take longer than a short command, so they wait until a plug-in is needed.
    from importlib.metadata import distributions

    by_name: dict[str, list[EntryPoint]] = {}
    seen_packages = set()
    for distribution in distributions():
        try:
            entry_points = distribution.entry_points.select(group=group)
        except (TypeError, ValueError):
            logger.debug("leaving out the package %s, whose entry_points.txt is malformed", distribution.name)
            continue
        # Python imports only the first of several installations of a package.
        if not entry_points or distribution.name in seen_packages:
            continue
        seen_packages.add(distribution.name)
        for entry_point in entry_points:
            by_name.setdefault(entry_point.name, []).append(entry_point)
    return by_name


def _package_of(entry_point: EntryPoint) -> str:
    if entry_point.dist is None:
        return entry_point.module
    return entry_point.dist.name
