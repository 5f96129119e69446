"""The entry point: finds the command, and turns errors into messages and exit codes."""

from __future__ import annotations

import contextlib
import errno
import gc
import io
import os
import sys
import time

import click

from ci_gen import __version__
from ci_gen.cli.lazy import LazyGroup, verbose_option

COMMANDS = {
    "list": ("list_jobs", "Preview the jobs and their GPU-hours (the default)."),
    "generate": ("generate", "Write the GitLab child pipeline or the GitHub matrix."),
    "launch": ("launch", "Run one job to its verdict."),
    "run": ("run", "Run a selection of jobs, several at once."),
    "cancel": ("cancel", "Cancel whatever is still submitted."),
    "compare": ("compare", "Judge a run's metrics against a golden."),
    "metrics": ("metrics", "Show what is read from a file, a folder or a job's results."),
    "golden": ("golden", "Accept, review, calibrate and fetch golden values."),
    "report": ("report", "Report on the results folder."),
    "explain": ("explain", "Find the first tensor that differs between two versions of a job."),
    "bisect": ("bisect", "Find the commit that changed a job."),
    "history": ("history", "Show shifts, flaky tests and bad nodes, or one job over time."),
    "lint": ("lint", "Check all of the project's files."),
    "show": ("show", "Print one job with the origin of each setting."),
    "diff": ("diff", "List the jobs that changed since a revision."),
    "doctor": ("doctor", "Try a cluster's set-up before a job does."),
    "init": ("init", "Add ci-gen to a repository."),
}


@click.group(
    cls=LazyGroup,
    modules=COMMANDS,
    default="list",
    params=[verbose_option()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="ci-gen")
def cli() -> None:
    """Regression CI for GPU training code.

    \b
    Examples:
      ci-gen --scope mr        preview the jobs of a merge request
      ci-gen run --scope mr    run them and judge their metrics
      ci-gen golden accept     make the new values the golden ones
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a job's log may hold what the console cannot show
    code = run(sys.argv[1:])
    _mark_redirected_output()
    gc.freeze()  # spares the collection at exit, which is a tenth of a short command's time
    sys.exit(code)


def _mark_redirected_output() -> None:
    """A file in the checkout that took this command's output must not count as new code."""
    long_commands = ("run", "launch", "report", "golden", "history", "bisect", "explain")
    words = [word for word in sys.argv[1:] if not word.startswith("-")]
    if not words or words[0] not in long_commands:
        return  # the other commands are too short for the cost of looking
    from ci_gen.base.process import redirected_output, teed_files
    from ci_gen.cli.output import mark_as_output

    with contextlib.suppress(OSError):
        if teed_files():
            time.sleep(0.1)  # lets it write the last lines
        if paths := redirected_output():
            mark_as_output(paths)


def run(arguments: list[str]) -> int:
    """Runs a command line and returns its exit code. A command's return value is its exit code."""
    try:
        code = cli.main(arguments, prog_name="ci-gen", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt):
        return 130
    except OSError as error:
        return _report_os_error(error)
    except Exception as error:
        from ci_gen.base.errors import CiGenError

        if not isinstance(error, CiGenError):
            return _report_own_failure(error)
        click.echo(str(error), err=True)
        return error.exit_code
    return int(code or 0)


def _report_own_failure(error: Exception) -> int:
    """Python's own exit code for this is 1, which would mean wrong numbers."""
    if os.environ.get("CI_GEN_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    error.__traceback__ = None  # frees what its frames hold
    if isinstance(error, MemoryError):
        message = "ran out of memory\n  Give it more, or give it smaller files."
    elif isinstance(error, RecursionError):
        message = "ran out of stack\n  Look for a file whose values are nested very deeply."
    else:
        # The error's own text may quote a secret.
        message = (
            f"failed with an unexpected {type(error).__name__}\n"
            "  This is a bug in ci-gen. Run it again with CI_GEN_TRACEBACK=1, and report what that prints."
        )
    click.echo(f"ci-gen {message}", err=True)
    return 70


def _report_os_error(error: OSError) -> int:
    if error.filename is None:
        # Standard output may be what failed; Python would flush it again on exit, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if error.errno == errno.EPIPE:
        return 141
    click.echo(f"{error.filename or 'ci-gen'}: {error.strerror or error}", err=True)
    return 2
