"""`ci-gen golden`."""

from __future__ import annotations

import click

from ci_gen.cli.lazy import LazyGroup

COMMANDS = {
    "accept": ("golden_accept", "Make the candidates in the results folder the goldens."),
    "diff": ("golden_diff", "Show how the goldens changed since a revision."),
    "calibrate": ("golden_calibrate", "Make a golden file from one run, or with noise bands from several."),
    "fetch": ("golden_fetch", "Download the candidates of a pipeline or workflow run."),
}


@click.group("golden", cls=LazyGroup, modules=COMMANDS)
def command() -> None:
    """Accept, review, calibrate and fetch golden values.

    \b
    Example:
      ci-gen golden accept && ci-gen golden diff
    """
