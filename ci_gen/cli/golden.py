"""`ci-gen golden`: the group of commands for golden values. Each has a module `golden_NAME.py`."""

from __future__ import annotations

import click

from ci_gen.cli.lazy import LazyGroup, Subcommand

COMMANDS = {
    "accept": Subcommand("golden_accept", "Make the values that jobs measured their new goldens."),
    "diff": Subcommand("golden_diff", "Show how the goldens changed since a revision."),
    "calibrate": Subcommand(
        "golden_calibrate", "Make a golden file from one run, or with noise bands from several."
    ),
    "fetch": Subcommand("golden_fetch", "Download the values that a CI run measured."),
}


@click.group("golden", cls=LazyGroup, subcommands=COMMANDS)
def command() -> None:
    """Accept, review, calibrate and fetch golden values, which are the numbers that a job must reproduce.

    \b
    Example:
      ci-gen golden accept && ci-gen golden diff
    """
