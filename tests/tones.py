"""Corpora whose "speech" is tones, a pitch for each word, so that a small network learns them within a test."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from small_models import OWSM, STACK, small

import owsmith
from owsmith.io.audio import encode
from owsmith.models.model import weights_of
from owsmith.schemas.corpus import WINDOW_SCHEMA

WORDS = {"eng": "tide sea sail in", "deu": "ein ist da See", "fra": "mer la et le"}


def tone_row(name, words=(0,), language="eng", target=None, start=0.2, **columns):
    times = np.arange(6400) / 16_000
    tones = [np.sin(2 * np.pi * 300 * 1.9**word * times) * 8000 for word in words]
    pcm = np.concatenate([np.zeros(round(start * 16_000)), *tones]).astype(np.int16)
    text, spoken = (" ".join(WORDS[each].split()[word] for word in words) for each in (target or language, language))
    return {
        "id": str(name),
        "recording_id": str(name),
        "start": 0.0,
        "duration": len(pcm) / 16_000,
        "language": language,
        "target_language": target or language,
        "task": "st" if target else "asr",
        "text": text,
        "segments": [{"start": start, "end": len(pcm) / 16_000, "text": text}],
        "transcript": spoken,
        "prev_text": "the sea",
        "score": 1.0,
        "license": "CC-BY",
        "audio": {"bytes": encode(pcm, "flac"), "path": f"{name}.flac"},
    } | columns


def write_rows(corpus, rows, split="train", name="part", group=4):
    (folder := corpus / "data" / split / "all").mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows, WINDOW_SCHEMA), folder / f"{name}.parquet", row_group_size=group)
    return corpus


def mixed_corpus(folder):
    """Write every kind of row. One translation has no transcript, so that ranks differ in their CTC labels."""
    rows = [tone_row(number, [number % 4, number // 4 % 4], ("eng", "deu")[number % 2]) for number in range(10)]
    rows += [tone_row("st", [1], "eng", "deu", transcript=None), tone_row("quiet", [], task="nospeech", segments=[])]
    return write_rows(write_rows(folder, rows), [tone_row("dev", [3, 1])], "dev")


def saved_model(folder, config=OWSM):
    """Save a small model. It has dropout, so that the random state matters."""
    owsmith.save_model(small(replace(config, encoder=replace(STACK, dropout=0.1))), folder)
    return folder


def train_apart(*arguments, **options):
    """Train in a new process, since torch keeps a process group and its port for as long as the process lives."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(owsmith.train, *arguments, **options).result()


def read_log(run, key="loss"):
    return [json.loads(line)[key] for line in (run / "log.jsonl").read_text().splitlines()]


def zero_half(path):
    """Damage a file as a crash can: it keeps its size, and its second half is zeros."""
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flat_weights(model):
    return torch.cat([each.flatten() for _, each in sorted(weights_of(owsmith.load_model(model).network).items())])
