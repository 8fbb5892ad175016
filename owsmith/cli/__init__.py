"""The `owsmith` command: its list of subcommands, its logging, and how an error becomes an exit status.

A subcommand's docstring is its `--help` text. Heavy libraries are imported only when a subcommand runs, so that
`--help` is fast.
"""

import io
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from owsmith.cli import auditing, corpora, jobs, models, studies, training
from owsmith.io.logs import log_to_file
from owsmith.schemas.errors import DryRun, UserError

_log = logging.getLogger(__name__)

_BEAM_COMMANDS = ("build", "audit")

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"owsmith {version('owsmith')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Build speech corpora from captioned audio and video, and train Whisper-style models on them.

    Each command writes a log, which is kept only if something went wrong. Set OWSMITH_LOG to a path to keep it always.
    """


app.command()(corpora.demo)
app.command()(corpora.crawl)
app.command()(corpora.build)
app.command()(auditing.audit)
app.command()(auditing.review)
app.command()(corpora.verify)
app.command()(corpora.takedown)
app.command()(training.train)
app.command()(training.evaluate)
app.command()(jobs.run)
app.command()(models.transcribe)
app.command()(models.align)
app.command()(models.convert)
app.command()(studies.pretrain)
app.command()(studies.probe)
app.command()(studies.scaling)


def _run_command(arguments: list[str], passthrough: list[str]) -> str | int | None:
    """Run a subcommand, and return its exit status or its error message, as `sys.exit` takes them.

    `passthrough` holds the arguments after `--`. The subcommand finds them in `context.obj`.
    """
    try:
        app(args=arguments, obj=passthrough, prog_name="owsmith")
    except SystemExit as stop:
        return stop.code
    except DryRun:
        print("The options and the graph are sound. Nothing was run.")
    except UserError as error:
        _log.info("The command stopped", exc_info=True)
        return f"owsmith: {error}"
    except OSError as error:
        _log.exception("The command failed")
        return f"owsmith: {error}; mend that and run again to resume."
    except Exception as error:
        _log.exception("The command failed")
        one_line = " ".join(repr(error).split())
        return f"owsmith: An unexpected error stopped the command ({one_line:.300})."
    return 0


def _show_library_warnings() -> None:
    """Send other libraries' warnings to standard error. owsmith's own still go only to the log file."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda record: not record.name.startswith("owsmith"))
    logging.basicConfig(handlers=[handler])


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    arguments = sys.argv[1:]
    passthrough: list[str] = []
    if "--" in arguments:
        if arguments[0] in _BEAM_COMMANDS:
            _show_library_warnings()  # Beam only warns about an option that it does not know.
        separator = arguments.index("--")
        arguments, passthrough = arguments[:separator], arguments[separator + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Titles and ids may be in any script.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as on Ctrl-C.

    try:
        with log_to_file(os.environ.get("OWSMITH_LOG") or None) as log:
            status = _run_command(arguments, passthrough)
    except OSError as error:
        sys.exit(f"owsmith: The log cannot be written ({error}): set OWSMITH_LOG to a file that can.")
    if log.has_trouble and isinstance(status, str):
        status += f" The log is {log.baseFilename}"
    elif log.has_trouble:
        print(f"owsmith: There were warnings. The log is {log.baseFilename}", file=sys.stderr)
    sys.exit(status)
