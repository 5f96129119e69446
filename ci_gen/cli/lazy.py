"""A command group that imports a command only when it is called."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


_VERBOSE_FLAGS = ("-v", "--verbose")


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
    root = context.find_root()
    if is_given and not root.meta.get("is_verbose"):
        from ci_gen.base.verbose import verbose_logging

        root.meta["is_verbose"] = True
        root.with_resource(verbose_logging())


class LazyGroup(click.Group):
    """`modules` maps a name to a module of this package, which has a `command`, and to its summary."""

    def __init__(self, *, modules: Mapping[str, tuple[str, str]], default: str = "", **settings: Any) -> None:
        super().__init__(**settings)
        self.modules = modules
        self.default = default

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return None
        command: click.Command = importlib.import_module(f"ci_gen.cli.{self.modules[cmd_name][0]}").command
        if not any(parameter.name == "verbose" for parameter in command.params):
            command.params.append(verbose_option())
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self.modules.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if self.default and len(args) > 1 and args[0] in _VERBOSE_FLAGS and args[1].startswith("-"):
            args = [self.default, *args]
        own_options = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        if self.default and args and args[0].startswith("-") and args[0] not in own_options:
            args = [self.default, *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        default = self.get_command(ctx, self.default) if incomplete.startswith("-") else None
        further = default.shell_complete(click.Context(default), incomplete) if default else []
        return list(
            {item.value: item for item in (*further, *super().shell_complete(ctx, incomplete))}.values()
        )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.modules and not ctx.resilient_parsing:
            from ci_gen.base.errors import suggest

            ctx.fail(f"No such command '{args[0]}'. {suggest(args[0], self.modules)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Click would exit 1, which here means wrong numbers.
            import os

            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 141
