"""Blocks to jobs."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from ci_gen.base.errors import InputError, Position, Problem, bad_input, first_problems, suggest
from ci_gen.base.scalars import is_true, parse_duration
from ci_gen.base.yamlfile import position_of
from ci_gen.plan.config import Config
from ci_gen.plan.expressions import as_text, evaluate, names_in
from ci_gen.plan.hardware import Platform
from ci_gen.plan.job import Block, Job

_MOST_ROWS = 250_000


def expand(blocks: Sequence[Block], config: Config, problems: list[Problem]) -> list[Job]:
    """Adds to `problems`, and leaves out the rows at fault."""
    _check_size(blocks)
    jobs: list[Job] = []
    problems += first_problems(_expand_into(jobs, blocks, config))
    return jobs


def _expand_into(jobs: list[Job], blocks: Sequence[Block], config: Config) -> Iterator[Problem]:
    first: dict[tuple[str, str], Job] = {}
    for block in blocks:
        try:
            for job in _rows(block, config):
                if (earlier := first.setdefault((job.id, job.scope), job)) is job:
                    jobs.append(job)
                else:
                    yield _duplicate(job, earlier)
        except InputError as error:
            yield from error.problems


def _check_size(blocks: Sequence[Block]) -> None:
    total = sum(block.size for block in blocks)
    if total > _MOST_ROWS:
        largest = max(blocks, key=lambda block: block.size)
        # A size can have more digits than Python agrees to print.
        size = f"{total:,}" if total < 10**30 else "over 10^30"
        raise bad_input(
            f"the recipes expand to {size} rows, above the limit of {_MOST_ROWS:,}",
            "This block is the largest. Shorten its lists.",
            largest.position,
        )


def _rows(block: Block, config: Config) -> Iterator[Job]:
    axes = block.axes
    seconds = {text: parse_duration(text) for text in axes.get("time_limit", ())}
    scopes = {name: config.scope(name) for name in axes["scope"]}
    platforms = {name: config.platform(name) for name in axes["platforms"]}
    faults = {name: _platform_fault(name, config) for name in axes["platforms"]}
    sources = {name: _source(name, block.position) for name in axes["test_case"]}
    has_twins = len(sources) < len(axes["test_case"])
    blocking = not (is_true(block.allow_failure) or block.quarantine)
    for values in itertools.product(*axes.values()):
        row = dict(zip(axes, values, strict=True))
        if block.exclude and _is_excluded(row, block):
            continue
        model, test_case, environment, platform = (
            row["model"],
            row["test_case"],
            row["environment"],
            row["platforms"],
        )
        scope = scopes[row["scope"]]
        time_limit = seconds[row["time_limit"]] if seconds else scope.time_limit
        job_id = f"{model}/{test_case}/{environment}/{platform}"
        for axis in block.id_axes:
            job_id += f"/{axis}={time_limit if axis == 'time_limit' else row[axis]}"
        gpus, too_many = _gpus(row.get("gpus"), platforms[platform])
        job = Job(
            id=job_id,
            model=model,
            test_case=test_case,
            environment=environment,
            scope=row["scope"],
            platform=platforms[platform],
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
            source=_source(test_case, block.position) if has_twins else sources[test_case],
            fault=faults[platform] or too_many,
        )
        yield dataclasses.replace(job, skip=_unmet(job)) if block.requires and not job.fault else job


def _gpus(asked: str | None, platform: Platform) -> tuple[int, Problem | None]:
    """What a job gets on each node, and why it cannot run if it asks for more than there is."""
    number, whole = int(asked or 0), platform.whole_node_gpus
    if not whole or (asked and not number):
        return number, None
    if number <= whole:
        return whole, None
    message = f"the row asks for {number} GPUs a node, and {platform.name} has {whole}"
    return number, Problem(message, "Lower 'gpus', and raise 'nodes'.", position_of(asked))


def _is_excluded(row: Mapping[str, str], block: Block) -> bool:
    return any(all(row.get(axis) in values for axis, values in rule.items()) for rule in block.exclude)


def _source(test_case: str, block: Position) -> Position:
    """The line that tells rows apart: the test case's in a flat block, the inner block's in a nested one."""
    own = position_of(test_case)
    return own if own and own.file == block.file and own.line > block.line else block


def _platform_fault(name: str, config: Config) -> Problem | None:
    if not config.platforms or name in config.platforms:
        return None
    hint = f"{suggest(name, config.platforms)} Platforms are defined in ci-gen.yaml."
    return Problem(f"unknown platform '{name}'", hint, position_of(name))


def _unmet(job: Job) -> str | None:
    facts = job.facts()
    unmet = [condition for condition in job.block.requires if not evaluate(condition, facts)]
    if not unmet:
        return None
    found = ", ".join(f"{name} is {as_text(facts[name])}" for name in names_in(unmet[0]))
    return f"requires {unmet[0]}; on {job.platform.name}, {found}"


def _duplicate(job: Job, earlier: Job) -> Problem:
    return Problem(
        f"{job.id} is in scope '{job.scope}' twice: here and at {earlier.source}",
        "Remove one of the rows, or tell them apart with 'tag'.",
        job.source,
    )
