"""Finds and loads the plug-ins that other packages declare as entry points."""

from __future__ import annotations

import functools
import logging
import re
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ci_gen.base.errors import InputError, Problem

if TYPE_CHECKING:
    from importlib.metadata import Distribution, EntryPoint

logger = logging.getLogger(__name__)

T = TypeVar("T")


class PluginError(InputError):
    """A plug-in cannot be loaded, or does not do what its interface asks."""


class _Declaration(NamedTuple):
    """A package's line in its entry_points.txt."""

    package: str
    entry_point: EntryPoint | None  # None if that file is malformed


def plugin_names(group: str) -> list[str]:
    """Return the names of the installed plug-ins of an entry point group, without importing them."""
    return sorted(_entry_points(group))


def load_plugin(group: str, name: str, expected_type: type[T]) -> T:
    """Import a plug-in and return the object that its entry point names."""
    candidates = _entry_points(group)[name]
    if len(candidates) > 1:
        packages = " and ".join(sorted(candidate.package for candidate in candidates))
        message = f"the packages {packages} both provide a plug-in named '{name}'"
        raise PluginError(Problem(message, "Uninstall one of them."))

    entry_point = candidates[0].entry_point
    if entry_point is None:
        raise plugin_error(group, name, "cannot be loaded: each line of its entry_points.txt needs a '='")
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
    package = _entry_points(group)[name][0].package
    message = f"the plug-in '{name}' of the package {package} {problem}"
    return PluginError(Problem(message, f"Upgrade or uninstall {package}, or report this to its authors."))


@functools.cache
def _entry_points(group: str) -> dict[str, list[_Declaration]]:
    """Return the declarations of a group's plug-ins in all installed packages, by the plug-in's name."""
    # This import and the search take longer than a short command, so they wait until a plug-in is needed.
    from importlib.metadata import distributions

    by_name: dict[str, list[_Declaration]] = {}
    seen_packages = set()
    for distribution in distributions():
        entry_points = _entry_points_of(distribution, group)
        # Python imports only the first of several installations of a package.
        if not entry_points or distribution.name in seen_packages:
            continue
        seen_packages.add(distribution.name)
        for name, entry_point in entry_points.items():
            by_name.setdefault(name, []).append(_Declaration(distribution.name, entry_point))
    return by_name


def _entry_points_of(distribution: Distribution, group: str) -> dict[str, EntryPoint | None]:
    """Return one package's entry points in a group, by name. From a malformed file, each one is None."""
    try:
        return {entry.name: entry for entry in distribution.entry_points.select(group=group)}
    except UnicodeDecodeError:
        logger.debug("leaving out the package %s, whose entry_points.txt is not UTF-8", distribution.name)
        return {}
    except (TypeError, ValueError):
        # The names are still needed, so that a project which uses one learns whose fault it is.
        text = distribution.read_text("entry_points.txt") or ""
        from_section = text.partition(f"[{group}]")[2]
        section = from_section.partition("\n[")[0]
        return dict.fromkeys(re.findall(r"^[ \t]*([\w.-]+)", section, re.MULTILINE))
