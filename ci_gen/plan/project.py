"""Reads a project: its config and all of its recipes, with their blocks expanded into rows."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem, ProblemCode, bad_input, first_problems, suggest
from ci_gen.base.message import Message
from ci_gen.base.scalars import is_true, parse_duration
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.config import Config, load_config
from ci_gen.plan.expressions import as_text, evaluate, names_in
from ci_gen.plan.extends import yaml_files
from ci_gen.plan.hardware import Platform
from ci_gen.plan.job import Block, Job
from ci_gen.plan.recipes import load_recipe

_MAX_ROWS = 250_000


@dataclass(frozen=True)
class Project:
    """A project's config, and every row of its recipes."""

    config: Config
    jobs: tuple[Job, ...]  # a row for each scope
    blocks: tuple[Block, ...]
    images: Mapping[str, str]  # by the name of their build recipe
    warnings: tuple[Problem, ...]


def load_project(start: Path) -> Project:
    """Read the project whose ci-gen.yaml is in `start` or above."""
    return read_project(load_config(start))


def read_project(config: Config, problems: list[Problem] | None = None) -> Project:
    """Read all recipes, and expand them into rows.

    Raise with all problems at once. If `problems` is given, add them to it instead,
    and leave out the files and rows that have them.
    """
    errors: list[Problem] = []
    blocks: list[Block] = []
    images: dict[str, str] = {}
    warnings = list(config.warnings)
    for path in recipe_files(config):
        try:
            recipe = load_recipe(path, config.templates)
        except InputError as error:
            errors += error.problems
            continue
        blocks += recipe.blocks
        images |= recipe.images
        warnings += recipe.warnings
    images |= config.document.get("images") or {}

    jobs: list[Job] = []
    try:
        _check_row_count(blocks)
        errors += first_problems(_expand_into(jobs, blocks, config))
    except InputError as error:
        errors += error.problems
        jobs = []
    if not errors:  # Otherwise the suite may be in a file that was left out.
        errors += _unused_suite_problems(config, blocks)

    if problems is not None:
        problems += errors
    elif errors:
        raise InputError(*errors)
    return Project(config, tuple(jobs), tuple(blocks), images, tuple(dict.fromkeys(warnings)))


def recipe_files(config: Config) -> list[Path]:
    """Return the YAML files in each recipes folder and in local_recipes/ beside it, except templates."""
    for folder in config.recipes:
        if not folder.is_dir():
            message = Message.of(
                ProblemCode.NO_RECIPES_FOLDER,
                "there is no recipes folder {folder}",
                folder=Position.of(folder),
            )
            hint = "Run 'ci-gen init' to start a project, or set 'recipes' in ci-gen.yaml."
            raise bad_input(message, hint, position_of(config.document.get("recipes")))

    local_folders = [folder.parent / "local_recipes" for folder in config.recipes]
    templates = set(config.templates.files.values())
    files: list[Path] = []
    for folder in (*config.recipes, *local_folders):
        files += [path for path in yaml_files(folder) if path not in templates]
    if not files:
        raise bad_input("no recipe is here", "Add a .yaml file.", Position.of(config.recipes[0]))
    return list(dict.fromkeys(files))


def _unused_suite_problems(config: Config, blocks: Sequence[Block]) -> Iterator[Problem]:
    """Yield a problem for each suite that ci-gen.yaml switches on or off, and that has no rows."""
    used: set[str] = set()
    for block in blocks:
        used.update(block.suites)
    for name in config.suites:
        if name not in used:
            yield Problem(f"no row is in the suite '{name}'", suggest(name, used), position_of(name))


def _check_row_count(blocks: Sequence[Block]) -> None:
    """Raise if the blocks would expand to more rows than the limit."""
    total = sum(block.size for block in blocks)
    if total <= _MAX_ROWS:
        return
    count = "over 10^30"  # The number can have more digits than Python agrees to print.
    if total < 10**30:
        count = f"{total:,}"
    largest = max(blocks, key=lambda block: block.size)
    raise bad_input(
        f"the recipes expand to {count} rows, above the limit of {_MAX_ROWS:,}",
        "This block is the largest. Shorten its lists.",
        largest.position,
    )


def _expand_into(jobs: list[Job], blocks: Sequence[Block], config: Config) -> Iterator[Problem]:
    """Append the blocks' rows to `jobs`, and yield a problem for each row that is invalid or a duplicate.

    It is a generator, so that the caller can stop the work after too many problems.
    """
    by_id_and_scope: dict[tuple[str, str], Job] = {}
    for block in blocks:
        try:
            for job in _expand_block(block, config):
                first = by_id_and_scope.setdefault((job.id, job.scope), job)
                if first is job:
                    jobs.append(job)
                else:
                    yield _duplicate_problem(job, first)
        except InputError as error:
            yield from error.problems


def _duplicate_problem(job: Job, earlier: Job) -> Problem:
    message = Message.of(
        ProblemCode.DUPLICATE_ROW,
        "{id} is in scope '{scope}' twice: here and at {earlier}",
        id=job.id,
        scope=job.scope,
        earlier=earlier.source,
    )
    return Problem(message, "Remove one of the rows, or tell them apart with 'tag'.", job.source)


def _expand_block(block: Block, config: Config) -> Iterator[Job]:
    """Yield a job for each combination of the block's axes that it does not exclude."""
    # A block can have many rows, so what depends on a single axis is worked out once.
    axes = block.axes
    seconds = {text: parse_duration(text) for text in axes.get("time_limit", ())}
    scopes = {name: config.scope(name) for name in axes["scope"]}
    platforms = {name: config.platform(name) for name in axes["platforms"]}
    platform_problems = {name: _unknown_platform_problem(name, config) for name in axes["platforms"]}
    sources = {name: _row_position(name, block) for name in axes["test_case"]}
    repeats_a_test_case = len(sources) < len(axes["test_case"])
    blocking = not is_true(block.allow_failure) and not block.quarantine

    for values in itertools.product(*axes.values()):
        row = dict(zip(axes, values, strict=True))
        if block.exclude and _is_excluded(row, block):
            continue
        scope = scopes[row["scope"]]
        platform = platforms[row["platforms"]]
        time_limit = scope.time_limit
        if seconds:
            time_limit = seconds[row["time_limit"]]
        source = sources[row["test_case"]]
        if repeats_a_test_case:
            # The same name stands on several lines, and each row must point to its own.
            source = _row_position(row["test_case"], block)
        gpus, gpu_problem = _gpus_per_node(row.get("gpus"), platform)

        job = Job(
            id=_job_id(row, block, time_limit),
            model=row["model"],
            test_case=row["test_case"],
            environment=row["environment"],
            scope=row["scope"],
            platform=platform,
            tag=row.get("tag"),
            n_repeat=int(row.get("n_repeat", scope.n_repeat)),
            time_limit=time_limit,
            nodes=int(row.get("nodes", 1)),
            gpus=gpus,
            tasks_per_node=int(row.get("tasks_per_node", 1)),
            cadence=block.cadence or scope.cadence,
            blocking=blocking,
            row=row,
            block=block,
            source=source,
            fault=platform_problems[row["platforms"]] or gpu_problem,
        )
        if block.requires and not job.fault:
            job = dataclasses.replace(job, skip=_unmet_requirement(job))
        yield job


def _job_id(row: Mapping[str, str], block: Block, time_limit: int) -> str:
    job_id = f"{row['model']}/{row['test_case']}/{row['environment']}/{row['platforms']}"
    for axis in block.id_axes:
        if axis == "time_limit":
            job_id += f"/time_limit={time_limit}"  # in seconds, however it was written
        else:
            job_id += f"/{axis}={row[axis]}"
    return job_id


def _is_excluded(row: Mapping[str, str], block: Block) -> bool:
    """Return whether the row matches every axis of one of the block's `exclude` rules."""
    return any(_matches_rule(row, rule) for rule in block.exclude)


def _matches_rule(row: Mapping[str, str], rule: Mapping[str, tuple[str, ...]]) -> bool:
    return all(row.get(axis) in values for axis, values in rule.items())


def _gpus_per_node(requested_text: str | None, platform: Platform) -> tuple[int, Problem | None]:
    """Return how many GPUs a row gets on each node, and a problem if it asks for more than a node has."""
    requested = int(requested_text or 0)
    node_gpus = platform.whole_node_gpus
    if not node_gpus:
        return requested, None
    if requested_text and requested == 0:
        return 0, None  # `gpus: 0` holds even where a job would get all of a node's GPUs.
    if requested <= node_gpus:
        return node_gpus, None
    message = f"the row asks for {requested} GPUs a node, and {platform.name} has {node_gpus}"
    return requested, Problem(message, "Lower 'gpus', and raise 'nodes'.", position_of(requested_text))


def _row_position(test_case: str, block: Block) -> Position:
    """Return the line that tells rows apart: the test case's in a flat block, the block's in a nested one."""
    position = position_of(test_case)
    if position and position.file == block.position.file and position.line > block.position.line:
        return position
    return block.position


def _unknown_platform_problem(name: str, config: Config) -> Problem | None:
    """Return a problem if ci-gen.yaml defines platforms, but not this one."""
    if not config.platforms or name in config.platforms:
        return None
    hint = f"{suggest(name, config.platforms)} Platforms are defined in ci-gen.yaml."
    return Problem(f"unknown platform '{name}'", hint, position_of(name))


def _unmet_requirement(job: Job) -> str | None:
    """Describe the first condition under `requires` that is false for the job, or return None."""
    facts = job.facts()
    # All are evaluated, so that a mistake in a later one is reported too.
    unmet = [condition for condition in job.block.requires if not evaluate(condition, facts)]
    if not unmet:
        return None
    condition = unmet[0]
    values = ", ".join(f"{name} is {as_text(facts[name])}" for name in names_in(condition))
    return f"requires {condition}; on {job.platform.name}, {values}"
