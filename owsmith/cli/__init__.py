"""The `owsmith` command. Heavy imports wait until a command runs, so that `--help` answers at once."""

import logging
import signal
import sys
from typing import Annotated

import typer

import owsmith
from owsmith.schemas.errors import UserError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

Workers = Annotated[int | None, typer.Option(metavar="N", help="Processes on this machine.  [default: one a core]")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"owsmith {version('owsmith')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Turn captioned audio and video into a speech corpus that can be trusted."""


@app.command()
def build(
    context: typer.Context,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT...", help="Folders of media with captions, or files.")],
    out: Annotated[str, typer.Option(metavar="CORPUS", help="A new folder, or a corpus to resume or update.")],
    recipe: Annotated[str, typer.Option(metavar="NAME|FILE", help="default, owsm-v4, or a TOML file.")] = "default",
    formats: Annotated[str, typer.Option("--format", metavar="LIST", help="Any of parquet,shar.")] = "parquet",
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="TESTSET", help="Keep this text out of the corpus. May be repeated.")
    ] = None,
    license: Annotated[str | None, typer.Option(metavar="NAME", help="The licence of files with no metadata.")] = None,
    evidence: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where measurements are kept.  [default: CORPUS/evidence]")
    ] = None,
    workers: Workers = None,
    runner: Annotated[str, typer.Option(metavar="NAME", help="local, spark, flink or dataflow.")] = "local",
) -> None:
    """Build a corpus of 30 s windows. Whatever follows `--` goes to Beam."""
    from owsmith.cli.summary import print_summary

    manifest = owsmith.build(
        inputs,
        out,
        recipe=recipe,
        formats=[name.strip().lower() for name in formats.split(",")],
        exclude=exclude or (),
        license=license,
        evidence=evidence,
        workers=workers,
        runner=runner,
        beam_options=context.obj,
        progress=True,
    )
    print_summary(manifest, out)


@app.command()
def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="Gets the sample and its corpus.")] = "owsmith-demo",
    workers: Workers = None,
) -> None:
    """Build a corpus from a bundled sample: synthetic voices, with planted faults."""
    from owsmith.cli.summary import print_demo

    print("The sample's voices are synthetic. The first run downloads about 820 MB of models.", file=sys.stderr)
    print_demo(owsmith.demo(out, workers=workers, progress=True), out)


def main() -> None:
    arguments = sys.argv[1:]
    own = arguments.index("--") if "--" in arguments else len(arguments)
    # Beam logs a traceback for each exception, and the exception itself says all that a user needs.
    logging.basicConfig(level=logging.CRITICAL if own == len(arguments) else logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(args=arguments[:own], obj=arguments[own + 1 :], prog_name="owsmith")
    except UserError as error:
        sys.exit(f"owsmith: {error}")
    except OSError as error:
        sys.exit(f"owsmith: {error}; mend that and run again to resume.")
