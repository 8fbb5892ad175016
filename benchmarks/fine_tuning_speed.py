"""Time fine-tuning whisper-tiny in owsmith and in transformers' Seq2SeqTrainer, on the same audio, cores and precision.

Each draws on the same Czech utterances, and trains every weight. The first step is not timed. transformers is run
in two ways: on one utterance to a row, as its fine-tuning recipe does, and on the windows that owsmith packs them into.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from curation_data import shared_clips, write_manifest
from packed import read_log
from timing import hardware

import owsmith
from owsmith.io.progress import Progress
from owsmith.schemas.training import HardwareSettings, RowFilter
from owsmith.schemas.units import SAMPLE_RATE
from owsmith.trainer.data.audio import read_samples
from owsmith.trainer.data.datasets import Dataset
from owsmith.trainer.data.index import build_index
from owsmith.trainer.data.packed_dataset import PackedDataset
from owsmith.trainer.engine.memory_plan import resolve_compute
from owsmith.trainer.evaluation.inputs import TestSet

MODEL = "openai/whisper-tiny"


def ours(manifest: Path, batch: int, steps: int) -> float:
    """Return the seconds of audio that owsmith trains on in a second. Neither side has timestamps."""
    # Generated silence does not count as audio. It has the share that a run of usual length gives it.
    settings = {"steps": steps, "batch_size": batch, "timestamp_share": 0, "silence_share": 0.08}
    owsmith.train(manifest, MODEL, manifest.with_name("run"), **settings)
    log = read_log(manifest.with_name("run"))[1:]
    return sum(step["audio_seconds"] for step in log) / sum(step["seconds"] for step in log)


def theirs(manifest: Path, batch: int, steps: int, is_packed: bool) -> float:
    """Return the same for Seq2SeqTrainer. Its features and tokens are made before the clock starts."""
    import transformers

    dataset = Dataset.open(str(manifest))
    if is_packed:
        corpus = PackedDataset(dataset, str(manifest.with_name("packed")), Progress(False))
        clips = [(row, read_samples(row)) for row in build_index([corpus], "train", RowFilter()).iter_windows()]
    else:
        clips = [item for _, item in TestSet.open([dataset], None, (), batch * steps).read()]
    processor = transformers.WhisperProcessor.from_pretrained(MODEL, language="cs", task="transcribe")
    rows = [
        {
            "input_features": processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features[0],
            "labels": torch.tensor(processor.tokenizer(row["text"]).input_ids[1:]),
        }
        for row, samples in clips
    ]
    step_ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            step_ends.append(time.perf_counter())

    def collate(batch_rows: list[dict]) -> dict:
        labels = torch.nn.utils.rnn.pad_sequence([row["labels"] for row in batch_rows], True, -100)
        return {"input_features": torch.stack([row["input_features"] for row in batch_rows]), "labels": labels}

    options = transformers.Seq2SeqTrainingArguments(
        manifest.with_name("trainer"),
        per_device_train_batch_size=batch,
        max_steps=steps,
        learning_rate=1e-5,
        bf16=resolve_compute(HardwareSettings()).precision == "bf16",
        use_cpu=not torch.cuda.is_available(),
        dataloader_drop_last=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(MODEL)
    transformers.Seq2SeqTrainer(model, options, collate, rows, callbacks=[Clock()]).train()
    seconds_a_row = sum(len(samples) for _, samples in clips) / len(clips) / SAMPLE_RATE
    return seconds_a_row * batch * (steps - 1) / (step_ends[-1] - step_ends[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4)
    arguments = parser.parse_args()
    print(f"{hardware()}, {resolve_compute(HardwareSettings())}, batches of {arguments.batch}")
    with tempfile.TemporaryDirectory() as scratch:
        clips = shared_clips("dialogue")[: 9 * arguments.batch * arguments.steps]
        sizes = write_manifest(Path(scratch, "clips.jsonl"), clips), arguments.batch, arguments.steps
        for name, (function, *options) in {
            "owsmith": [ours],
            "transformers, on owsmith's windows": [theirs, True],
            "transformers, on utterances": [theirs, False],
        }.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(f"{name}: {pool.submit(function, *sizes, *options).result():.1f} s of audio a second", flush=True)
