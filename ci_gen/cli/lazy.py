"""A command group that imports a command only when it is called, and gives each command `--verbose`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

EXIT_BROKEN_PIPE = 141  # as a shell reports a process that SIGPIPE ended

_VERBOSE_FLAGS = ("-v", "--verbose")


class Subcommand(NamedTuple):
    """What a group knows of a command without importing it."""

    module: str  # the module of this package that defines it, under the name `command`
    summary: str  # its line in the group's help


class LazyGroup(click.Group):
    """A group whose commands are imported on demand.

    If the command line starts with an option that the group does not have, it runs the `default` command.
    """

    def __init__(self, *, subcommands: Mapping[str, Subcommand], default: str = "", **settings: Any) -> None:
        super().__init__(**settings)
        self.subcommands = subcommands
        self.default = default

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the commands' names, in the order of the table."""
        return list(self.subcommands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import a command and add `--verbose` to it. Return None for an unknown name."""
        subcommand = self.subcommands.get(cmd_name)
        if subcommand is None:
            return None
        command: click.Command = importlib.import_module(f"ci_gen.cli.{subcommand.module}").command
        has_verbose = any(parameter.name == "verbose" for parameter in command.params)
        if not has_verbose:
            command.params.append(verbose_option())
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the help's list of commands, without importing any of them."""
        rows = [(name, subcommand.summary) for name, subcommand in self.subcommands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, with the default command's name put in front where they are meant for it."""
        if self._are_for_default_command(ctx, args):
            args = [self.default, *args]
        return super().parse_args(ctx, args)

    def _are_for_default_command(self, ctx: click.Context, args: list[str]) -> bool:
        if not self.default or not args:
            return False
        if args[0] in _VERBOSE_FLAGS and len(args) > 1 and args[1].startswith("-"):
            return True  # as in `ci-gen -v --scope mr`
        is_own_option = any(args[0] in parameter.opts for parameter in self.get_params(ctx))
        return args[0].startswith("-") and not is_own_option

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Return the completions of a word, including the options of the default command."""
        items: list[CompletionItem] = []
        if incomplete.startswith("-"):
            default_command = self.get_command(ctx, self.default)
            if default_command:
                items += default_command.shell_complete(click.Context(default_command), incomplete)
        items += super().shell_complete(ctx, incomplete)
        distinct_items = {item.value: item for item in items}
        return list(distinct_items.values())

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command that the arguments name. For an unknown name, fail with a spelling hint."""
        name = args[0]
        is_completing = ctx.resilient_parsing
        if name not in self.subcommands and not is_completing:
            from ci_gen.base.errors import suggest

            ctx.fail(f"No such command '{name}'. {suggest(name, self.subcommands)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and end quietly if the reader of its output has gone."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Click would exit with 1, which here means wrong numbers.
            discard_standard_output()
            return EXIT_BROKEN_PIPE


def discard_standard_output() -> None:
    """Send standard output to /dev/null, after a write to it has failed.

    Otherwise Python would flush it again on exit, and print a traceback.
    """
    null_device = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_device, 1)


def verbose_option() -> click.Option:
    """Return the option that turns on the debug log. It may stand before or after a command's name."""
    return click.Option(
        _VERBOSE_FLAGS,
        is_flag=True,
        expose_value=False,
        is_eager=True,
        callback=_start_verbose_log,
        help="Log each outside command and each decision to standard error.",
    )


def _start_verbose_log(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    """Turn on the debug log until the command ends, once, however often the option is given."""
    root = context.find_root()
    if is_given and not root.meta.get("is_verbose"):
        from ci_gen.base.verbose import verbose_logging

        root.meta["is_verbose"] = True
        root.with_resource(verbose_logging())
