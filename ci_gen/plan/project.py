"""A whole project: its config and every row of its recipes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem, bad_input, shown, suggest
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.config import Config, load_config
from ci_gen.plan.expand import expand
from ci_gen.plan.job import Block, Job
from ci_gen.plan.layers import yaml_files
from ci_gen.plan.recipes import load_recipe


@dataclass(frozen=True)
class Project:
    config: Config
    jobs: tuple[Job, ...]  # a row for each scope
    blocks: tuple[Block, ...]
    images: Mapping[str, str]  # by the name of their build recipe
    warnings: tuple[Problem, ...]


def load_project(start: Path) -> Project:
    return read_project(load_config(start))


def read_project(config: Config, problems: list[Problem] | None = None) -> Project:
    """Raises all problems at once; or, given a list, adds them to it and leaves out the files at fault."""
    found: list[Problem] = []
    blocks: list[Block] = []
    images: dict[str, str] = {}
    warnings = list(config.warnings)
    for path in recipe_files(config):
        try:
            recipe = load_recipe(path, config.templates)
        except InputError as error:
            found += error.problems
            continue
        blocks += recipe.blocks
        images |= recipe.images
        warnings += recipe.warnings
    jobs: list[Job] = []
    try:
        jobs = expand(blocks, config, found)
    except InputError as error:
        found += error.problems
    suites = {suite for block in blocks for suite in block.suites}
    for name in config.suites if not found else ():
        if name not in suites:
            found.append(
                Problem(f"no row is in the suite '{name}'", suggest(name, suites), position_of(name))
            )
    if problems is not None:
        problems += found
    elif found:
        raise InputError(*found)
    images |= config.document.get("images") or {}
    return Project(config, tuple(jobs), tuple(blocks), images, tuple(dict.fromkeys(warnings)))


def recipe_files(config: Config) -> list[Path]:
    for folder in config.recipes:
        if not folder.is_dir():
            raise bad_input(
                f"there is no recipes folder {shown(folder)}",
                "Run 'ci-gen init' to start a project, or set 'recipes' in ci-gen.yaml.",
                position_of(config.document.get("recipes")),
            )
    folders = [*config.recipes, *(folder.parent / "local_recipes" for folder in config.recipes)]
    templates = set(config.templates.files.values())
    files = dict.fromkeys(path for folder in folders for path in yaml_files(folder) if path not in templates)
    if not files:
        raise bad_input("no recipe is here", "Add a .yaml file.", Position.of(config.recipes[0]))
    return list(files)
