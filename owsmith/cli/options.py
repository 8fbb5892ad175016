"""The options that several subcommands share, and helpers for declaring and parsing options."""

import json
from typing import Annotated, Any

import typer

GATE_FAILED_STATUS = 3  # An error exits with 1, and bad usage with 2.


def option(metavar: str, help: str, default: str = "", *, name: str | None = None) -> Any:
    """Declare an option that takes a value.

    Args:
        metavar: The placeholder for the value in `--help`.
        help: The option's description.
        default: A description of the default, to show instead of the parameter's default value.
        name: The option's name, if it differs from the parameter's.
    """
    names = [name] if name else []
    if default:
        help = f"{help}  [default: {default}]"
    return typer.Option(*names, metavar=metavar, help=help, show_default=not default)


def flag(name: str, help: str) -> Any:
    """Declare a boolean option. `name` is either `--x`, or `--x/--no-x` for one that can also be turned off."""
    return typer.Option(name, help=help, show_default=False)


def split_list(text: str | None) -> list[str] | None:
    """Split a comma-separated value into its non-empty entries. Return None if the option was not given."""
    if text is None:
        return None
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def print_json(result: object) -> None:
    """Print a public function's result, as `--json` asks."""
    from owsmith.schemas.results import to_json

    print(json.dumps(to_json(result), indent=2), flush=True)


AsJson = Annotated[bool, flag("--json", "Print the full result as JSON.")]

# Building and auditing

Workers = Annotated[int | None, option("N", "The number of worker processes on each machine.", "one per CPU core")]
Runner = Annotated[str, option("NAME", "The Apache Beam runner: local, spark, flink or dataflow.")]
License = Annotated[
    str | None,
    option("NAME", "The licence of files that state none, such as CC-BY-4.0. Files that state it are permitted too."),
]
AllowPipes = Annotated[
    bool, flag("--allow-pipes", "Run the shell commands in Kaldi and Lhotse manifests. Use it only if you trust them.")
]

# Training and evaluating

_SIZED_DEFAULT = "set by the model and the size of the corpus"

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A Whisper, OWSM or OWSM-CTC model: a Hugging Face name, a folder or a training run."
    ),
]
Corpora = Annotated[
    list[str], typer.Argument(metavar="CORPUS...", help="Corpora in Parquet or Shar format: folders, s3:// or gs://.")
]
Datasets = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="Corpora, or any input of `build`, such as a manifest, which is used unfiltered."
    ),
]
RunFolder = Annotated[str, option("RUN", "The folder for checkpoints and logs: a new one, or a run to resume.")]
Languages = Annotated[str | None, option("LIST", "Use only these languages, such as en,de.", "all")]
Steps = Annotated[int | None, option("N", "The number of optimiser steps in the whole run.", _SIZED_DEFAULT)]
BatchSize = Annotated[int | None, option("N", "Windows per optimiser step, over all ranks.", _SIZED_DEFAULT)]
LearningRate = Annotated[float | None, option("X", "The peak learning rate.", _SIZED_DEFAULT)]
Seed = Annotated[
    int | None, option("N", "The random seed of the initial weights, the data order and the augmentation.", "0")
]
SettingsFile = Annotated[
    str | None, option("FILE", "A TOML file of training settings. Command-line options override it.")
]
Device = Annotated[str | None, option("NAME", "The device: cpu or cuda.", "cuda if available")]
TrainingPrecision = Annotated[
    str | None, option("NAME", "The compute precision: bf16 or fp32.", "bf16 if the hardware supports it")
]
MicroBatch = Annotated[
    int | None,
    option(
        "N",
        "The most windows per forward pass on one rank. Gradients accumulate up to the batch size.",
        "what fits on a GPU; 2 on a CPU",
    ),
]
BeamSize = Annotated[int, option("N", "The beam size; 1 is greedy decoding.")]
