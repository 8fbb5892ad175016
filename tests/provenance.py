"""Helpers that write inputs which state a licence, a split or a channel, and list them."""

import json
import pickle

import apache_beam as beam
import datasets
import layouts
import numpy as np
from huggingface_hub import DatasetCardData
from layouts import lines, write

import owsmith

WAV = layouts.encoded(0.3 * np.sin(np.arange(1600) * 0.1))
NC, BY = "CC-BY-NC-4.0", "CC-BY-4.0"
NC_CARD = "---\nlicense: cc-by-nc-4.0\n---\n"


def listing(scratch, *inputs, license=None):
    """Runs `ListRecordings`, and returns its recordings by id."""
    path = scratch / "listing.pickle"
    with owsmith.open_pipeline(workers=2) as pipeline:
        found = pipeline | owsmith.ListRecordings(inputs, owsmith.load_recipe(), license) | beam.combiners.ToList()
        _ = found | beam.Map(lambda all_found: path.write_bytes(pickle.dumps(all_found)))
    return {each.id: each for each in pickle.loads(path.read_bytes())}


def captioned(folder, name="v", sidecar=None):
    write(folder / f"{name}.wav", WAV)
    write(folder / f"{name}.txt", "Hello there.")
    if sidecar is not None:
        write(folder / f"{name}.info.json", json.dumps(sidecar))


def manifest(folder, name="m.jsonl", clip="v.wav", **fields):
    write(folder / clip, WAV)
    write(folder / name, lines([{"audio_filepath": clip, "text": "Hello there."} | fields]))


def card(folder, **fields):
    write(folder / "README.md", f"---\n{DatasetCardData(**fields).to_yaml()}\n---\n# Card\n")


def parquet(path, name, **columns):
    table = {"audio": [{"bytes": WAV, "path": f"{name}.wav"}], "text": ["Hello there."]}
    dataset = datasets.Dataset.from_dict(table | {key: [value] for key, value in columns.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.cast_column("audio", datasets.Audio(decode=False)).to_parquet(path)


def outcome(recording):
    return recording.license, recording.fault and recording.fault.reason


def held_out(recording):
    assert not (recording.split and recording.in_source_train)
    return "train" if recording.in_source_train else recording.split
