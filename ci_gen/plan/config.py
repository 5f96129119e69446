"""Finds and reads ci-gen.yaml."""

from __future__ import annotations

import glob
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ci_gen.base.errors import InputError, Problem, suggest
from ci_gen.base.scalars import as_list, as_path, as_texts, is_true, parse_duration, stray_commas
from ci_gen.base.schema import load_schema, validate
from ci_gen.base.yamlfile import Map, load_yaml, position_of
from ci_gen.clusters.registry import cluster_schema
from ci_gen.clusters.settings import Cluster
from ci_gen.plan.extends import Templates
from ci_gen.plan.hardware import LOCAL, Accelerator, Platform, load_accelerators, make_platform

logger = logging.getLogger(__name__)

CONFIG_NAMES = ("ci-gen.yaml", "ci-gen.yml")
DEFAULT_CADENCE = ("pr", "nightly", "mergegroup")


@dataclass(frozen=True)
class Scope:
    """What a scope's name stands for, and the defaults of its rows."""

    canonical: str  # the scope that this name is an alias of, or else the name itself
    cadence: tuple[str, ...]
    n_repeat: int = 1
    time_limit: int = 1800


@dataclass(frozen=True)
class EnvironmentSettings:
    """One entry under `environments`."""

    image: str | None
    env: Mapping[str, str]


@dataclass(frozen=True)
class ReuseSettings:
    """The `reuse` section: where results are cached, and for how many seconds they stay valid."""

    path: Path
    max_age: int


@dataclass(frozen=True)
class RecordLimits:
    """How much of each job's earlier runs the results folder keeps."""

    keep_logs: int = 5  # runs, with all their files
    keep_values: int = 20  # versions of the code, each with its newest values


@dataclass(frozen=True)
class Config:
    """The settings of ci-gen.yaml, with their defaults applied."""

    root: Path
    file: Path | None
    document: Map  # checked against the schema; pipelines and lint read their own sections from it
    recipes: tuple[Path, ...]
    test_cases: tuple[Path, ...]
    results: Path
    templates: Templates
    scopes: Mapping[str, Scope]
    default_cadence: tuple[str, ...]
    environments: Mapping[str, EnvironmentSettings]
    accelerators: Mapping[str, Accelerator]
    platforms: Mapping[str, Platform]
    clusters: Mapping[str, Cluster]
    suites: Mapping[str, bool]
    exit_code_only: tuple[str, ...]
    untested_paths: tuple[str, ...]
    checks: Map
    warnings: tuple[Problem, ...]

    @property
    def reuse(self) -> ReuseSettings | None:
        """The `reuse` section. It is read on demand, since its variables may be set only where jobs run."""
        settings = self.document.get("reuse")
        if not settings:
            return None
        path = as_path(settings["path"], self.root)
        max_age = parse_duration(settings.get("max_age", "24h"))
        return ReuseSettings(path, max_age)

    @property
    def record_limits(self) -> RecordLimits:
        """The `records` section."""
        settings = self.document.get("records") or {}
        limits = {name: int(value) for name, value in settings.items()}
        return RecordLimits(**limits)

    @property
    def own_folders(self) -> list[Path]:
        """The folders that ci-gen writes to, which are not part of the code."""
        paths = [cluster.common.workdir for cluster in self.clusters.values() if not cluster.common.host]
        for key in ("reuse", "history"):
            settings = self.document.get(key) or {}
            paths.append(settings.get("path", ""))

        folders = [self.results]
        for path in paths:
            if path:
                expanded = os.path.expanduser(os.path.expandvars(path))
                folders.append(self.root / expanded)
        return folders

    @property
    def install_lines(self) -> tuple[str, ...]:
        """The commands under `install`, without blank ones."""
        lines = as_texts(self.document.get("install"))
        return tuple(line.rstrip() for line in lines if line.strip())

    def scope(self, name: str) -> Scope:
        """Return the scope of this name. One that is not configured gets the defaults."""
        return self.scopes.get(name) or Scope(name, self.default_cadence)

    def platform(self, name: str) -> Platform:
        """Return the platform of this name. One that is not configured gets the defaults."""
        return self.platforms.get(name) or make_platform(name, {}, self.accelerators)


def load_config(start: Path) -> Config:
    """Read the nearest ci-gen.yaml in `start` or above.

    If there is none, `start` is the project's root and the defaults apply.
    """
    start = start.absolute()
    for folder in (start, *start.parents):
        file = config_file_in(folder)
        if file:
            logger.debug("reading the config from %s", file)
            return read_config(folder, file)
    logger.debug("no ci-gen.yaml in %s or above; using the defaults", start)
    return read_config(start, None)


def config_file_in(folder: Path) -> Path | None:
    """Return the folder's ci-gen.yaml, if it has one."""
    for name in CONFIG_NAMES:
        path = folder / name
        if path.is_file():
            return path
    return None


def read_config(root: Path, file: Path | None) -> Config:
    """Read the config of the project at `root` from `file`, or use the defaults if that is None."""
    document = Map()
    if file:
        document = load_yaml(file)
        validate(document, _config_schema(document))

    accelerators = load_accelerators(document.get("accelerators"))
    platforms = _entries(document, "platforms")
    scopes = _entries(document, "scopes")
    clusters = _read_clusters(document)
    problems = list(_unknown_references(platforms, clusters, accelerators))
    if problems:
        raise InputError(*problems)

    default_cadence = as_texts(document.get("default_cadence")) or DEFAULT_CADENCE
    aliases = document.get("scope_aliases") or {}
    suites = document.get("suites") or {}
    time_limits = [entry.get("time_limit") for entry in scopes.values()]
    return Config(
        root=root,
        file=file,
        document=document,
        recipes=_read_folders(document, "recipes", root),
        test_cases=_read_folders(document, "test_cases", root),
        results=_read_folders(document, "results", root)[0],
        templates=Templates(_read_folders(document, "templates", root)),
        scopes=_read_scopes(scopes, aliases, default_cadence),
        default_cadence=default_cadence,
        environments=_read_environments(document),
        accelerators=accelerators,
        platforms={name: make_platform(name, entry, accelerators) for name, entry in platforms.items()},
        clusters=clusters,
        suites={name: is_true(switch) for name, switch in suites.items()},
        exit_code_only=as_texts(document.get("exit_code_only")),
        untested_paths=as_texts(document.get("untested_paths")),
        checks=document.get("CHECKS") or Map(),
        warnings=tuple(stray_commas(time_limits)),
    )


def _config_schema(document: Map) -> dict[str, Any]:
    """Return the schema of ci-gen.yaml, with the settings of each cluster type filled in."""
    schema = load_schema("config.json")
    entry_schema = cluster_schema(document.get("clusters"))
    clusters = schema["properties"]["clusters"] | {"additionalProperties": entry_schema}
    properties = schema["properties"] | {"clusters": clusters}
    return {**schema, "properties": properties}


def _entries(document: Map, key: str) -> dict[str, Mapping[str, Any]]:
    """Return the named entries of a section. An entry with no settings gives an empty map."""
    entries = document.get(key) or {}
    return {name: entry or {} for name, entry in entries.items()}


def _read_folders(document: Map, key: str, root: Path) -> tuple[Path, ...]:
    """Return the folders that a setting lists. The default is one folder, named like the setting."""
    patterns = as_texts(document.get(key)) or (key,)
    folders = []
    for pattern in patterns:
        for name in _expand_folder_glob(pattern, root):
            folders.append(Path(os.path.normpath(root / name)))
    return tuple(folders)


def _expand_folder_glob(pattern: str, root: Path) -> list[str]:
    """Return the folders that match. With no match, return the pattern, to be treated as a missing folder."""
    if "*" in pattern:
        matches = glob.glob(f"{pattern}/", root_dir=root)
        if matches:
            return sorted(matches)
    return [pattern]


def _read_environments(document: Map) -> dict[str, EnvironmentSettings]:
    environments = {}
    for name, entry in _entries(document, "environments").items():
        environments[name] = EnvironmentSettings(entry.get("image"), entry.get("env") or {})
    return environments


def _read_clusters(document: Map) -> dict[str, Cluster]:
    """Return the clusters by name. There is always `local`, and each gets the shared fault signatures."""
    entries: dict[str, Mapping[str, Any]] = {LOCAL: {"type": LOCAL}}
    entries.update(_entries(document, "clusters"))
    shared_signatures = as_list(document.get("fault_signatures"))

    clusters = {}
    for name, entry in entries.items():
        settings = dict(entry)
        if shared_signatures:
            own_signatures = as_list(entry.get("fault_signatures"))
            settings["fault_signatures"] = [*shared_signatures, *own_signatures]
        clusters[name] = Cluster(name, entry.get("type", LOCAL), settings)
    return clusters


def _read_scopes(
    entries: Mapping[str, Mapping[str, Any]], aliases: Mapping[str, Any], default_cadence: tuple[str, ...]
) -> dict[str, Scope]:
    """Return a scope for each name under `scopes`, each alias, and each scope that an alias points to."""
    alias_entries = {}
    for name, alias in aliases.items():
        if isinstance(alias, str):
            alias_entries[name] = {"scope": alias}
        else:
            alias_entries[name] = alias
    alias_targets = [alias["scope"] for alias in alias_entries.values()]

    scopes = {}
    for name in (*entries, *alias_entries, *alias_targets):
        alias = alias_entries.get(name, {})
        canonical = alias.get("scope", name)
        cadence = as_texts(alias.get("cadence")) or default_cadence
        # An alias's own defaults outrank those of the scope that it points to.
        defaults = {**entries.get(canonical, {}), **entries.get(name, {})}
        n_repeat = int(defaults.get("n_repeat", Scope.n_repeat))
        time_limit = Scope.time_limit
        if "time_limit" in defaults:
            time_limit = parse_duration(defaults["time_limit"])
        scopes[name] = Scope(canonical, cadence, n_repeat, time_limit)
    return scopes


def _unknown_references(
    platforms: Mapping[str, Mapping[str, Any]], clusters: Mapping[str, Any], accelerators: Mapping[str, Any]
) -> Iterator[Problem]:
    """Yield a problem for each cluster or accelerator that a platform names and that is not defined."""
    for entry in platforms.values():
        for key, known in (("cluster", clusters), ("accelerator", accelerators)):
            if key not in entry:
                continue
            name = entry[key]
            if name not in known:
                hint = f"{suggest(name, known)} Define a new one under '{key}s'."
                yield Problem(f"unknown {key} '{name}'", hint, position_of(name))
