"""ci-gen.yaml."""

from __future__ import annotations

import glob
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
from ci_gen.plan.hardware import LOCAL, Accelerator, Platform, load_accelerators, make_platform
from ci_gen.plan.layers import Templates

CONFIG_NAMES = ("ci-gen.yaml", "ci-gen.yml")
DEFAULT_CADENCE = ("pr", "nightly", "mergegroup")


@dataclass(frozen=True)
class Scope:
    """What a scope's name stands for, and the fallbacks of its rows."""

    canonical: str
    cadence: tuple[str, ...]
    n_repeat: int = 1
    time_limit: int = 1800


@dataclass(frozen=True)
class EnvironmentSettings:
    image: str | None
    env: Mapping[str, str]


@dataclass(frozen=True)
class Reuse:
    path: Path
    max_age: int


@dataclass(frozen=True)
class RecordLimits:
    """How much of each job's earlier runs the results folder keeps."""

    keep_logs: int = 5  # runs, with all their files
    keep_values: int = 20  # versions of the code, each with its newest values


@dataclass(frozen=True)
class Config:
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
    def reuse(self) -> Reuse | None:
        """Read only where jobs run, since its variables may be set nowhere else."""
        if not (settings := self.document.get("reuse")):
            return None
        return Reuse(as_path(settings["path"], self.root), parse_duration(settings.get("max_age", "24h")))

    @property
    def record_limits(self) -> RecordLimits:
        settings = self.document.get("records") or {}
        return RecordLimits(**{name: int(value) for name, value in settings.items()})

    @property
    def own_folders(self) -> list[Path]:
        """The folders that ci-gen writes to, which are no part of the code."""
        clusters = [cluster.common for cluster in self.clusters.values()]
        settings = [cluster.workdir for cluster in clusters if not cluster.host]
        settings += [(self.document.get(key) or {}).get("path", "") for key in ("reuse", "history")]
        expanded = [os.path.expanduser(os.path.expandvars(setting)) for setting in settings if setting]
        return [self.results, *(self.root / path for path in expanded)]

    @property
    def install_lines(self) -> tuple[str, ...]:
        return tuple(line.rstrip() for line in as_texts(self.document.get("install")) if line.strip())

    def scope(self, name: str) -> Scope:
        return self.scopes.get(name) or Scope(name, self.default_cadence)

    def platform(self, name: str) -> Platform:
        return self.platforms.get(name) or make_platform(name, {}, self.accelerators)


def load_config(start: Path) -> Config:
    """The config in `start` or above. With none, `start` is the root and the defaults apply."""
    start = start.absolute()
    candidates = (folder / name for folder in (start, *start.parents) for name in CONFIG_NAMES)
    file = next((path for path in candidates if path.is_file()), None)
    return read_config(file.parent if file else start, file)


def read_config(root: Path, file: Path | None) -> Config:
    document = load_yaml(file) if file else Map()
    if file:
        schema = load_schema("config.json")
        entries = schema["properties"]["clusters"] | {"additionalProperties": cluster_schema()}
        validate(document, schema | {"properties": schema["properties"] | {"clusters": entries}})

    def folders(key: str, default: str) -> tuple[Path, ...]:
        names = as_texts(document.get(key)) or [default]
        return tuple(Path(os.path.normpath(root / one)) for name in names for one in _matching(root, name))

    accelerators = load_accelerators(document.get("accelerators"))
    platforms, scopes = _section(document, "platforms"), _section(document, "scopes")
    clusters = _clusters(document)
    if problems := list(_unknown_references(platforms, clusters, accelerators)):
        raise InputError(*problems)
    default_cadence = as_texts(document.get("default_cadence")) or DEFAULT_CADENCE
    return Config(
        root=root,
        file=file,
        document=document,
        recipes=folders("recipes", "recipes"),
        test_cases=folders("test_cases", "test_cases"),
        results=folders("results", "results")[0],
        templates=Templates(folders("templates", "templates")),
        scopes=_scopes(scopes, document.get("scope_aliases") or {}, default_cadence),
        default_cadence=default_cadence,
        environments={
            name: EnvironmentSettings(entry.get("image"), entry.get("env") or {})
            for name, entry in _section(document, "environments").items()
        },
        accelerators=accelerators,
        platforms={name: make_platform(name, entry, accelerators) for name, entry in platforms.items()},
        clusters=clusters,
        suites={name: is_true(on) for name, on in (document.get("suites") or {}).items()},
        exit_code_only=as_texts(document.get("exit_code_only")),
        untested_paths=as_texts(document.get("untested_paths")),
        checks=document.get("CHECKS") or Map(),
        warnings=tuple(stray_commas(entry.get("time_limit") for entry in scopes.values())),
    )


def _matching(root: Path, name: str) -> list[str]:
    """A glob that matches no folder stays as it is, and is missed as any other folder would be."""
    return ("*" in name and sorted(glob.glob(f"{name}/", root_dir=root))) or [name]


def _section(document: Map, key: str) -> dict[str, Mapping[str, Any]]:
    return {name: entry or {} for name, entry in (document.get(key) or {}).items()}


def _clusters(document: Map) -> dict[str, Cluster]:
    clusters = {}
    for name, entry in ({LOCAL: {"type": LOCAL}} | _section(document, "clusters")).items():
        settings = dict(entry)
        if shared := as_list(document.get("fault_signatures")):
            settings["fault_signatures"] = [*shared, *as_list(entry.get("fault_signatures"))]
        clusters[name] = Cluster(name, entry.get("type", LOCAL), settings)
    return clusters


def _scopes(
    fallbacks: Mapping[str, Mapping[str, Any]], aliases: Mapping[str, Any], default_cadence: tuple[str, ...]
) -> dict[str, Scope]:
    targets = {name: {"scope": alias} if isinstance(alias, str) else alias for name, alias in aliases.items()}
    scopes = {}
    for name in (*fallbacks, *targets, *(target["scope"] for target in targets.values())):
        target = targets.get(name, {})
        canonical = target.get("scope", name)
        fallback = {**fallbacks.get(canonical, {}), **fallbacks.get(name, {})}
        scopes[name] = Scope(
            canonical,
            as_texts(target.get("cadence")) or default_cadence,
            int(fallback.get("n_repeat", Scope.n_repeat)),
            parse_duration(fallback["time_limit"]) if "time_limit" in fallback else Scope.time_limit,
        )
    return scopes


def _unknown_references(
    platforms: Mapping[str, Mapping[str, Any]], clusters: Mapping[str, Any], accelerators: Mapping[str, Any]
) -> Iterator[Problem]:
    for entry in platforms.values():
        for key, known in (("cluster", clusters), ("accelerator", accelerators)):
            if key in entry and entry[key] not in known:
                hint = f"{suggest(entry[key], known)} Define a new one under '{key}s'."
                yield Problem(f"unknown {key} '{entry[key]}'", hint, position_of(entry[key]))
