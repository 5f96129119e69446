"""The entry point: finds the command, and turns errors into messages and exit codes.

`ci-gen --help` has to be quick, so this module imports the rest of ci-gen only where it is needed.
"""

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
from ci_gen.cli.lazy import EXIT_BROKEN_PIPE, LazyGroup, Subcommand, discard_standard_output, verbose_option

COMMANDS = {
    "list": Subcommand("list_jobs", "Preview the jobs and their GPU-hours (the default)."),
    "generate": Subcommand("generate", "Write the GitLab child pipeline or the GitHub matrix."),
    "launch": Subcommand("launch", "Run one job and judge its metrics."),
    "run": Subcommand("run", "Run a selection of jobs, several at once."),
    "cancel": Subcommand("cancel", "Cancel the jobs that are still submitted."),
    "compare": Subcommand("compare", "Compare a run's metrics with a golden file."),
    "metrics": Subcommand("metrics", "Show the metrics in a file, a folder or a job's results."),
    "golden": Subcommand("golden", "Accept, review, calibrate and fetch golden values."),
    "report": Subcommand("report", "Report on the results folder."),
    "explain": Subcommand("explain", "Find the first tensor that differs between two versions of a job."),
    "bisect": Subcommand("bisect", "Find the commit that changed a job."),
    "history": Subcommand("history", "Show shifts, flaky tests and bad nodes, or one job over time."),
    "lint": Subcommand("lint", "Check all of the project's files."),
    "show": Subcommand("show", "Print one job with the origin of each setting."),
    "diff": Subcommand("diff", "List the jobs that changed since a revision."),
    "doctor": Subcommand("doctor", "Check that a cluster is set up to run jobs."),
    "init": Subcommand("init", "Add ci-gen to a repository."),
}

# Only these take long enough to be worth the cost of looking for redirected output.
_LONG_COMMANDS = ("run", "launch", "report", "golden", "history", "bisect", "explain")

_EXIT_BAD_INPUT = 2
_EXIT_INTERNAL_ERROR = 70
_EXIT_INTERRUPTED = 130


@click.group(
    cls=LazyGroup,
    subcommands=COMMANDS,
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
    """Run the process's command line, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A job's log may hold characters that the console cannot show.
            stream.reconfigure(errors="replace")
    # A large project is many small objects that stay, and scanning them often takes a tenth of the time.
    gc.set_threshold(20_000)
    exit_code = run(sys.argv[1:])
    _mark_redirected_output()
    gc.freeze()  # This skips the garbage collection at exit, which is a tenth of a short command's time.
    sys.exit(exit_code)


def run(arguments: list[str]) -> int:
    """Run a command line and return its exit code, which is the value that the command returns."""
    try:
        exit_code = cli.main(arguments, prog_name="ci-gen", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return _EXIT_BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return _EXIT_INTERRUPTED
    except OSError as error:
        return _report_os_error(error)
    except Exception as error:
        from ci_gen.base.errors import CiGenError

        if not isinstance(error, CiGenError):
            return _report_internal_error(error)
        click.echo(str(error), err=True)
        return error.exit_code
    return int(exit_code or 0)


def _mark_redirected_output() -> None:
    """Record the files that this command's output was redirected to, so that they do not count as code."""
    words = [word for word in sys.argv[1:] if not word.startswith("-")]
    if not words or words[0] not in _LONG_COMMANDS:
        return
    from ci_gen.base.process import redirected_output, teed_files
    from ci_gen.cli.output import mark_as_output

    with contextlib.suppress(OSError):
        if teed_files():
            time.sleep(0.1)  # Let `tee` write the last lines.
        paths = redirected_output()
        if paths:
            mark_as_output(paths)


def _report_internal_error(error: Exception) -> int:
    """Print a short message for an unexpected exception, and return the exit code.

    Left to itself, Python would exit with 1, which here means wrong numbers.
    """
    if os.environ.get("CI_GEN_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    error.__traceback__ = None  # This frees the memory that its frames hold.

    if isinstance(error, MemoryError):
        message = "ran out of memory\n  Give it more, or give it smaller files."
    elif isinstance(error, RecursionError):
        message = "ran out of stack\n  Look for a file whose values are nested very deeply."
    else:
        # The error's own text is left out, since it may quote a secret.
        message = (
            f"failed with an unexpected {type(error).__name__}\n"
            "  This is a bug in ci-gen. Run it again with CI_GEN_TRACEBACK=1, and report what that prints."
        )
    click.echo(f"ci-gen {message}", err=True)
    return _EXIT_INTERNAL_ERROR


def _report_os_error(error: OSError) -> int:
    """Print one line for an error of the system, or nothing for a closed pipe. Return the exit code."""
    if error.filename is None:
        discard_standard_output()  # It may be what failed.
    if error.errno == errno.EPIPE:
        return EXIT_BROKEN_PIPE
    subject = error.filename or "ci-gen"
    click.echo(f"{subject}: {error.strerror or error}", err=True)
    return _EXIT_BAD_INPUT
