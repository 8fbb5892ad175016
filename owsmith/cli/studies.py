"""The subcommands for research studies: `pretrain`, `probe` and `scaling`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import owsmith
from owsmith.cli.options import (
    AsJson,
    BatchSize,
    Corpora,
    Device,
    Languages,
    LearningRate,
    MicroBatch,
    RunFolder,
    Seed,
    SettingsFile,
    Steps,
    TrainingPrecision,
    option,
    print_json,
    split_list,
)
from owsmith.cli.training import report_run
from owsmith.schemas.errors import UserError

StudyFolder = Annotated[str, option("DIR", "The folder for the runs and report.json: a new one, or one to resume.")]


def _print_report(
    report: dict[str, Any], out: str, as_json: bool, print_tables: Callable[[dict[str, Any], str], None]
) -> None:
    """Print a study's report as JSON or as tables. Under torchrun, only rank 0 prints."""
    from owsmith.trainer.engine.distributed import is_main_rank

    if not is_main_rank():
        return
    if as_json:
        print_json(report)
    else:
        print_tables(report, out)


def pretrain(
    corpora: Corpora,
    model: Annotated[
        str, option("NAME", "The preset wavlablm-large or wavlablm-tiny; or a trained WavLabLM, for a second stage.")
    ],
    out: RunFolder,
    targets: Annotated[
        str | None,
        option(
            "MODEL",
            "The features that k-means clusters into target units: mfcc, or a speech encoder's hidden states.",
            "mfcc; a trained model keeps its units",
        ),
    ] = None,
    layer: Annotated[
        int | None,
        option("N", "The layer of the --targets model to cluster; 0 is the first layer's input.", "3/4 of its depth"),
    ] = None,
    units: Annotated[int | None, option("N", "The number of k-means clusters.", "set by the model")] = None,
    noise: Annotated[str | None, option("DIR", "A folder of noise recordings to mix in.", "pink noise")] = None,
    language_hours: Annotated[
        float | None, option("H", "Use at most about this many hours of each language.", "no limit")
    ] = None,
    languages: Languages = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    recipe: SettingsFile = None,
    device: Device = None,
    precision: TrainingPrecision = None,
    micro_batch: MicroBatch = None,
    as_json: AsJson = False,
) -> None:
    """Pre-train a self-supervised WavLabLM encoder.

    It learns by masked prediction on the corpora's audio, labelled or not. Run it again to resume.
    """
    summary = owsmith.pretrain(
        corpora,
        model,
        out,
        targets=targets,
        layer=layer,
        units=units,
        noise=noise,
        language_hours=language_hours,
        languages=split_list(languages),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        recipe=recipe,
        device=device,
        precision=precision,
        micro_batch=micro_batch,
        progress=True,
    )
    report_run(summary, out, as_json)


def probe(
    data: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="The ML-SUPERB data folder, or owsmith corpora.")
    ],
    upstream: Annotated[
        list[str], option("MODEL", "A frozen speech encoder to test, or fbank as the baseline. May be repeated.")
    ],
    out: StudyFolder,
    track: Annotated[str, option("NAME", "The training speech per dataset and language: 10min or 1h.")] = "10min",
    tasks: Annotated[
        str,
        option(
            "LIST", "The tasks: mono (monolingual ASR), asr (multilingual), lid (language ID), joint (lid and asr)."
        ),
    ] = "mono,asr,lid,joint",
    languages: Languages = None,
    few_shot: Annotated[
        str | None, option("LIST", "The languages that get only five training utterances.", "the benchmark's")
    ] = None,
    steps: Annotated[int | None, option("N", "The number of optimiser steps for each probe.", "as published")] = None,
    batch_size: Annotated[int | None, option("N", "Utterances per optimiser step.", "32")] = None,
    learning_rate: Annotated[float | None, option("X", "The probe's constant learning rate.", "1e-4")] = None,
    width: Annotated[int | None, option("N", "The hidden size of the probe's Transformer.", "256")] = None,
    seed: Seed = None,
    recipe: SettingsFile = None,
    device: Device = None,
    precision: TrainingPrecision = None,
    as_json: AsJson = False,
) -> None:
    """Run the ML-SUPERB benchmark on frozen speech encoders.

    It trains a small CTC probe on each encoder's features, for each task. Run it again to resume.
    """
    from owsmith.cli.study_reports import print_probe

    report = owsmith.probe(
        data,
        upstream,
        out,
        track=track,
        tasks=split_list(tasks) or [],
        languages=split_list(languages) or [],
        few_shot=split_list(few_shot) or [],
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        width=width,
        seed=seed,
        recipe=recipe,
        device=device,
        precision=precision,
        progress=True,
    )
    _print_report(report, out, as_json, print_probe)


def _parse_shares(text: str) -> list[float]:
    """Parse the value of `--shares` into fractions. An entry that ends in `%` is a percentage."""
    shares = []
    for entry in split_list(text) or ():
        try:
            value = float(entry.rstrip("%"))
        except ValueError:
            raise UserError("--shares cannot be read: write it like 0.25,0.5,1.") from None
        shares.append(value / 100 if entry.endswith("%") else value)
    return shares


def scaling(
    corpora: Corpora,
    models: Annotated[
        str, option("LIST", "The OWSM or OWLS presets to train, each with an optional width, such as owsm-tiny:64.")
    ],
    out: StudyFolder,
    shares: Annotated[str, option("LIST", "The fractions of the train split to train each model on.")] = "0.25,0.5,1",
    predict_parameters: Annotated[
        float | None, option("N", "Predict the error of a model with this many parameters.", "4 times the largest")
    ] = None,
    predict_hours: Annotated[
        float | None, option("H", "Predict the error after training on this many hours.", "4 times the largest")
    ] = None,
    languages: Languages = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = None,
    recipe: SettingsFile = None,
    device: Device = None,
    precision: TrainingPrecision = None,
    micro_batch: MicroBatch = None,
    as_json: AsJson = False,
) -> None:
    """Fit scaling laws over model size and amount of data.

    It trains each model on each fraction of the data, and fits power laws to their errors. Run it again to resume.
    """
    from owsmith.cli.study_reports import print_scaling

    fractions = _parse_shares(shares)
    report = owsmith.scaling(
        corpora,
        split_list(models) or [],
        out,
        shares=fractions,
        predict_parameters=predict_parameters,
        predict_hours=predict_hours,
        languages=split_list(languages),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        recipe=recipe,
        device=device,
        precision=precision,
        micro_batch=micro_batch,
        progress=True,
    )
    _print_report(report, out, as_json, print_scaling)
