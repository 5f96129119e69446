"""`ci-gen init`."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path

import click

from ci_gen.base import git
from ci_gen.base.errors import shown
from ci_gen.base.text import some
from ci_gen.cli.output import emit
from ci_gen.scaffold.init import TRAINERS, install_from, own_origin, plan_scaffold


@click.command("init")
@click.option(
    "--to",
    "service",
    type=click.Choice(["gitlab", "github"]),
    help="Default: github if the repository has .github/ and no .gitlab-ci.yml, else gitlab.",
)
@click.option(
    "--trainer",
    type=click.Choice(TRAINERS),
    help="Start with a regular and a resume test for this trainer, and a template that they extend.",
)
def command(service: str | None, trainer: str | None) -> None:
    """Add ci-gen to a repository: a config, a first test, and the pipeline or workflow.

    Nothing is overwritten. An existing .gitlab-ci.yml gets one 'include'. Where there is a ci-gen.yaml
    already, only the pipeline or workflow is added, and the tests of --trainer.

    \b
    Example:
      ci-gen init --to github --trainer hf
    """
    scaffold = plan_scaffold(Path.cwd(), service, install_from(own_origin()), trainer)
    scaffold.write()
    for verb, paths in (("wrote", scaffold.new), ("edited", scaffold.edited), ("kept", scaffold.kept)):
        for path in paths:
            emit(f"{verb:6} {shown(path)}")
    for note in scaffold.notes:
        emit("\n" + textwrap.fill(note, 80, break_long_words=False, break_on_hyphens=False))
    ignored = git.ignoring_rules(Path.cwd(), list(scaffold.new))
    if ignored:
        rules = some(list(dict.fromkeys(ignored.values())), 3)
        emit(f"\ngit ignores {some([shown(path) for path in ignored], 3)} ({rules}).")
        emit("CI needs these files, so add them all the same:")
        emit("  " + shlex.join(["git", "add", "-f", *map(shown, ignored)]))
    emit("\nNext, run the tests. One that has no golden values yet fails, and says how to\naccept them:")
    emit("  ci-gen run --scope mr")
