"""The subcommands `train` and `evaluate`."""

from typing import Annotated

import owsmith
from owsmith.cli.options import (
    AllowPipes,
    AsJson,
    BatchSize,
    BeamSize,
    Datasets,
    Device,
    Languages,
    LearningRate,
    MicroBatch,
    ModelName,
    RunFolder,
    Seed,
    SettingsFile,
    Steps,
    TrainingPrecision,
    flag,
    option,
    print_json,
    split_list,
)
from owsmith.schemas.errors import UserError

Columns = Annotated[
    list[str] | None,
    option("FIELD=HEADING", "Name a table's column, such as text=Wortlaut. It may be repeated.", name="--column"),
]


def _parse_columns(entries: list[str] | None) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries or ()]
    if not all(heading for _, _, heading in pairs):
        raise UserError("--column takes a field and its heading, such as text=Wortlaut.")
    return {field.strip(): heading.strip() for field, _, heading in pairs}


def report_run(summary: owsmith.TrainSummary, out: str, as_json: bool) -> None:
    """Print a training run's summary. Under torchrun, only rank 0 prints."""
    from owsmith.cli.training_reports import print_training
    from owsmith.trainer.engine.distributed import is_main_rank

    if is_main_rank() and as_json:
        print_json(summary)
    elif is_main_rank():
        print_training(summary, out)


def train(
    corpora: Datasets,
    model: Annotated[
        str,
        option(
            "NAME",
            "A preset to train from scratch, such as owsm-v3.1-base; "
            "or a Hugging Face name, folder or run to fine-tune, such as openai/whisper-small.",
        ),
    ],
    out: RunFolder,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    init_from: Annotated[
        str | None,
        option("MODEL", "Warm start: initialise the preset with this model's matching weights.", name="--from"),
    ] = None,
    tokenizer: Annotated[
        str | None, option("MODEL", "Give the preset this model's tokenizer.", "train one on the corpora")
    ] = None,
    languages: Languages = None,
    licenses: Annotated[
        str | None, option("LIST", "Use only windows under these licences, such as CC0,CC-BY.", "all")
    ] = None,
    min_score: Annotated[
        float | None, option("X", "Use only windows whose label quality score, from 0 to 1, is at least this.", "0")
    ] = None,
    weights: Annotated[
        str | None, option("LIST", "The sampling weight of each corpus, in order, such as 3,1.", "their sizes")
    ] = None,
    language_temperature: Annotated[
        float | None,
        option("T", "Sample each language in proportion to hours^(1/T). Above 1, rare ones are upsampled.", "1"),
    ] = None,
    seed: Seed = None,
    recipe: SettingsFile = None,
    device: Device = None,
    precision: TrainingPrecision = None,
    parallel: Annotated[
        str | None, option("NAME", "The data parallelism under torchrun: ddp or fsdp.", "fsdp only for a large model")
    ] = None,
    micro_batch: MicroBatch = None,
    compile: Annotated[
        bool | None, flag("--compile/--no-compile", "Use torch.compile. By default it is on for long runs on a GPU.")
    ] = None,
    activation_checkpointing: Annotated[
        bool | None,
        flag(
            "--activation-checkpointing/--no-activation-checkpointing",
            "Recompute activations in the backward pass to save memory. By default it is on if memory is short.",
        ),
    ] = None,
    workers: Annotated[
        int | None, option("N", "The number of threads that decode audio, per rank.", "set by the CPU cores")
    ] = None,
    lora_rank: Annotated[
        int | None, option("N", "Train only LoRA adapters of this rank, such as 16, and merge them.", "every weight")
    ] = None,
    log_to: Annotated[str | None, option("NAME", "Send the metrics to mlflow or wandb too.")] = None,
    columns: Columns = None,
    allow_pipes: AllowPipes = False,
    as_json: AsJson = False,
) -> None:
    """Train or fine-tune a Whisper, OWSM or OWSM-CTC model.

    Run it again to resume. For several GPUs, start it with `torchrun --nproc-per-node N -m owsmith train`.
    """
    summary = owsmith.train(
        corpora,
        model,
        out,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        init_from=init_from,
        tokenizer=tokenizer,
        languages=split_list(languages),
        licenses=split_list(licenses),
        min_score=min_score,
        weights=split_list(weights),
        language_temperature=language_temperature,
        seed=seed,
        recipe=recipe,
        device=device,
        precision=precision,
        parallel=parallel,
        micro_batch=micro_batch,
        compile=compile,
        activation_checkpointing=activation_checkpointing,
        workers=workers,
        lora_rank=lora_rank,
        log_to=log_to,
        columns=_parse_columns(columns),
        allow_pipes=allow_pipes,
        progress=True,
    )
    report_run(summary, out, as_json)


def _parse_snr(text: str | None) -> list[float]:
    """Parse the value of `--snr` into decibels. Each entry may end in `dB`."""
    try:
        return [float(entry.lower().removesuffix("db")) for entry in split_list(text) or ()]
    except ValueError:
        raise UserError("--snr cannot be read: write it like 20,10,0.") from None


def evaluate(
    model: ModelName,
    corpora: Datasets,
    as_json: AsJson = False,
    against: Annotated[
        str | None, option("MODEL", "Compare with this model on the same windows, by a paired bootstrap.")
    ] = None,
    split: Annotated[
        str | None, option("NAME", "The split to evaluate on: train, dev or test.", "test, else dev, else train")
    ] = None,
    languages: Languages = None,
    limit: Annotated[int | None, option("N", "Evaluate at most this many windows, evenly spaced.", "all")] = None,
    snr: Annotated[
        str | None, option("LIST", "Also report WER in pink noise, at these SNRs in dB, such as 20,10,0.")
    ] = None,
    bias: Annotated[
        str | None,
        option("FILE", "A list of rare words. Report WER on them and on all others, with and without a prompt."),
    ] = None,
    beam: BeamSize = 1,
    ctc_weight: Annotated[float, option("W", "The CTC weight in OWSM's joint CTC/attention decoding.")] = 0.0,
    device: Device = None,
    precision: Annotated[
        str | None,
        option("NAME", "The compute precision: fp32, bf16, fp16, int8 or int7.", "set by the model and device"),
    ] = None,
    columns: Columns = None,
    allow_pipes: AllowPipes = False,
) -> None:
    """Measure a model's WER, BLEU and other metrics on corpora or datasets.

    Each metric comes with a 95% bootstrap confidence interval. The JSON has each utterance's texts and errors too.
    """
    snr_db = _parse_snr(snr)
    report = owsmith.evaluate(
        model,
        corpora,
        against=against,
        split=split,
        languages=split_list(languages) or (),
        limit=limit,
        snr=snr_db,
        bias=bias,
        beam=beam,
        ctc_weight=ctc_weight,
        device=device or "auto",
        precision=precision or "auto",
        columns=_parse_columns(columns),
        allow_pipes=allow_pipes,
        progress=True,
    )
    if as_json:
        print_json(report)
    else:
        from owsmith.cli.training_reports import print_evaluation

        print_evaluation(report)
