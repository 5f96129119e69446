"""Writes the reference pages for commands and settings, from the command line and the schemas.

Run it with `make docs`. A test fails if the committed pages differ from what it would write.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ci_gen.base.schema import load_schema
from ci_gen.cli.main import cli
from ci_gen.cli.options import run_options, selection_options

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- Written by `make docs`. Edit {} instead. -->"
# Their own keys have a section of their own, repeat those of another key, or are GitLab's.
KEYS_DESCRIBED_ELSEWHERE = {
    *("CHECKS", "clusters", "CLUSTER_OPTIONS"),
    *("products", "LIGHTWEIGHT"),
    *("pipeline", "every_job", "test_jobs", "report_job"),
}

COMMANDS_INTRODUCTION = """\
Commands work on the project whose `ci-gen.yaml` is in the current folder or above it. `ci-gen --scope mr`
is short for `ci-gen list --scope mr`. Every command takes `--help`, and `--verbose` (or `-v`), which logs
each outside command and each decision to standard error. `ci-gen --version` prints the version. [Exit codes
and output files](output.md) are on a page of their own.

For completion in bash, add `eval "$(_CI_GEN_COMPLETE=bash_source ci-gen)"` to your profile. `zsh_source`
and `fish_source` work in the same way.
"""
SELECTION_INTRODUCTION = """\
Give ids or globs of ids, or narrow the choice with these options. A value may be a comma-separated list, a
glob or `all`, and an empty value means that the option was not given. A value that no recipe or config
knows is an error.

`list` shows a job once for each of its scopes. The other commands run it once, and ask for `--scope` if its
rows differ in more than their scope.
"""
SETTINGS_INTRODUCTION = """\
This page lists every key of the three kinds of file. [Recipes](recipes.md), [Test cases](test-cases.md) and
[Clusters](clusters.md) explain them with examples. `NAME` stands for a name that you choose. A duration is
written as `1800`, `30m`, `1h30m` or `00:30:00`.

For completion and checks in an editor, point it at `config.json`, `recipe.json` or `model_config.json` in
the package's `ci_gen/schemas/` folder.
"""


def table(title: str, rows: list[tuple[str, str]]) -> str:
    """Return a Markdown table of names and their meanings."""
    lines = [f"| {title} | meaning |", "| --- | --- |"]
    for name, meaning in rows:
        lines.append(f"| {name} | {meaning} |".replace("\\|", "&#124;"))
    return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def all_commands(command: click.Command, words: tuple[str, ...]) -> Iterator[tuple[str, click.Command]]:
    """Yield each command that does something itself, with the words that call it."""
    if not isinstance(command, click.Group):
        yield " ".join(words), command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        subcommand = command.get_command(context, name)
        assert subcommand is not None
        yield from all_commands(subcommand, (*words, name))


def options_of(command: click.Command) -> dict[str, tuple[str, str]]:
    """Return the table row of each visible option, by the option's first name."""
    rows = {}
    context = click.Context(command)
    for parameter in command.params:
        record = parameter.get_help_record(context)
        if isinstance(parameter, click.Option) and record and parameter.name != "verbose":
            usage, meaning = record
            rows[parameter.opts[0]] = (f"`{usage.replace('|', ', ')}`", escape(meaning))
    return rows


def shared_options(decorator: Any) -> dict[str, tuple[str, str]]:
    """Return the rows of the options that a decorator adds to a command."""
    return options_of(click.command()(decorator(lambda: None)))


def help_as_markdown(text: str) -> str:
    """Convert a command's help. Paragraphs that click does not wrap become code blocks."""
    paragraphs = []
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        lines = paragraph.splitlines()
        if lines[0] != "\b":
            paragraphs.append(paragraph)
        elif lines[1].startswith("Example"):
            paragraphs.append("\n".join(["```sh", *(line.strip() for line in lines[2:]), "```"]))
        else:
            paragraphs.append("\n".join(lines[1:]))
    return "\n\n".join(paragraphs) + "\n"


def commands_page() -> str:
    groups = {
        "the [selection options](#selection-options)": shared_options(selection_options),
        "the [run options](#run-options)": shared_options(run_options),
    }
    parts = [f"# Commands\n\n{NOTICE.format('the help texts in ci_gen/cli/')}\n", COMMANDS_INTRODUCTION]
    for name, command in all_commands(cli, ()):
        arguments = [
            parameter.make_metavar(click.Context(command))
            for parameter in command.params
            if isinstance(parameter, click.Argument)
        ]
        parts.append(f"## {name}\n\n`{' '.join(['ci-gen', name, *arguments])}`\n")
        parts.append(help_as_markdown(command.help or ""))

        options = options_of(command)
        taken_groups = []
        for link, group in groups.items():
            common = [option for option in group if options.get(option) == group[option]]
            if len(common) > len(group) / 2:
                taken_groups.append(link if len(common) == len(group) else f"most of {link}")
                options = {option: row for option, row in options.items() if option not in common}
        if taken_groups:
            parts.append(f"It takes {' and '.join(taken_groups)}.\n")
        if options:
            parts.append(table("option", list(options.values())))

    selection, run = (list(group.values()) for group in groups.values())
    parts += ["## Selection options\n", SELECTION_INTRODUCTION, table("option", selection)]
    parts += ["## Run options\n", "`generate` hands these on to each job.\n", table("option", run)]
    return "\n".join(parts)


def variants(schema: Any) -> Iterator[dict[str, Any]]:
    """Yield a schema and the schemas that it is combined from."""
    if not isinstance(schema, dict):
        return
    yield schema
    for keyword in ("allOf", "anyOf", "oneOf"):
        for part in schema.get(keyword, ()):
            yield from variants(part)
    for keyword in ("then", "else"):
        yield from variants(schema.get(keyword))


def describe(schema: Any) -> str:
    """Return a key's description, with its choices and its default."""
    description = ""
    details = []
    for variant in variants(schema):
        description = description or variant.get("description", "")
        choices = [f"`{choice}`" for choice in variant.get("enum", ()) if isinstance(choice, str)]
        if choices:
            details.append(f"One of {', '.join(choices)}.")
        if "default" in variant:
            details.append(f"Default: `{json.dumps(variant['default']).strip(chr(34))}`.")
    return escape(" ".join([description, *details]))


def key_rows(schema: Any, prefix: str = "") -> list[tuple[str, str]]:
    """Return a row for each key below a schema, with dots between the names of nested keys."""
    rows = []
    for variant in variants(schema):
        for key, child in variant.get("properties", {}).items():
            name = prefix + key
            if child is True or key in ("remove", "compute") or is_repeated(name):
                continue
            rows.append((f"`{name}`", describe(child)))
            if key not in KEYS_DESCRIBED_ELSEWHERE:
                rows += key_rows(child, f"{name}.")
        rows += key_rows(variant.get("additionalProperties"), f"{prefix}NAME.")
        rows += key_rows(variant.get("items"), prefix)
    return list(dict.fromkeys(rows))


def is_repeated(name: str) -> bool:
    """Say whether a nested key only repeats one of the model config's own."""
    parent, _, key = name.rpartition(".")
    return parent in ("STEPS.NAME", "WHEN") and key in load_schema("model_config.json")["properties"]


def settings_page() -> str:
    sections = {
        "ci-gen.yaml": load_schema("config.json"),
        "Recipe files": load_schema("recipe.json"),
        "model_config.yaml": load_schema("model_config.json"),
        "A rule under CHECKS": load_schema("config.json")["properties"]["CHECKS"]["additionalProperties"],
        "Every cluster": {"properties": load_schema("cluster.json")["properties"]},
    }
    for name in ("local", "Slurm", "Kubernetes", "xpk"):
        sections[f"{name} clusters"] = load_schema(f"cluster.json#/definitions/{name.lower()}")

    parts = [f"# Settings\n\n{NOTICE.format('the schemas in ci_gen/schemas/')}\n", SETTINGS_INTRODUCTION]
    for title, schema in sections.items():
        parts += [f"## {title}\n", table("key", key_rows(schema))]
    return "\n".join(parts)


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    return {FOLDER / "commands.md": commands_page(), FOLDER / "settings.md": settings_page()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
