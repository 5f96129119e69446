"""`ci-gen init`: adds ci-gen to a repository."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path

import click

from ci_gen.base import git
from ci_gen.base.errors import shown
from ci_gen.base.text import list_some
from ci_gen.cli.output import emit
from ci_gen.scaffold.init import TRAINERS, install_lines_from, own_install_record, plan_scaffold

_MAX_NAMES_SHOWN = 3


@click.command("init")
@click.option(
    "--to",
    "service",
    type=click.Choice(["gitlab", "github"]),
    help="Set up this CI service. The default is github if the repository has .github/ and no "
    ".gitlab-ci.yml, and otherwise gitlab.",
)
@click.option(
    "--trainer",
    type=click.Choice(TRAINERS),
    help="Start with a regular and a resume test for this trainer, and a template that they extend.",
)
def command(service: str | None, trainer: str | None) -> None:
    """Add ci-gen to a repository: a config, a first test, and the pipeline or workflow.

    It overwrites nothing, and adds one 'include' to an existing .gitlab-ci.yml. If there is a ci-gen.yaml
    already, it adds only the pipeline or workflow, and the tests that --trainer asks for.

    \b
    Example:
      ci-gen init --to github --trainer hf
    """
    scaffold = plan_scaffold(Path.cwd(), service, install_lines_from(own_install_record()), trainer)
    scaffold.write()

    for path in scaffold.new:
        emit(f"wrote  {shown(path)}")
    for path in scaffold.edited:
        emit(f"edited {shown(path)}")
    for path in scaffold.kept:
        emit(f"kept   {shown(path)}")
    for note in scaffold.notes:
        emit("\n" + textwrap.fill(note, 80, break_long_words=False, break_on_hyphens=False))
    _print_ignored_files(list(scaffold.new))
    if not scaffold.has_new_tests:
        emit("\nNext, commit these files, and make the pipeline required for merging.")
        return
    emit("\nNext, run the tests. One that has no golden values yet fails, and says how to\naccept them:")
    emit("  ci-gen run --scope mr")
    emit("Once they pass, commit these files, and make the pipeline required for merging.")


def _print_ignored_files(new_files: list[Path]) -> None:
    """Print the new files that git ignores, if any, with the command that adds them."""
    rule_by_file = git.ignoring_rules(Path.cwd(), new_files)
    if not rule_by_file:
        return
    files = [shown(path) for path in rule_by_file]
    rules = list(dict.fromkeys(rule_by_file.values()))
    emit(f"\ngit ignores {list_some(files, _MAX_NAMES_SHOWN)} ({list_some(rules, _MAX_NAMES_SHOWN)}).")
    emit("CI needs these files, so add them all the same:")
    emit("  " + shlex.join(["git", "add", "-f", *files]))
