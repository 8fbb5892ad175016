"""Fine-tune whisper-tiny with the default settings on the curation experiment's corpus, and measure what it loses."""

import argparse
from pathlib import Path

from curation import MODEL, TEST_SETS
from curation_data import shared_clips, write_manifest
from timing import hardware

import owsmith
from owsmith.io.progress import Progress
from owsmith.trainer.data.datasets import Dataset
from owsmith.trainer.data.packed_dataset import PackedDataset

OTHER_LANGUAGES = ("de", "es", "fr", "pl", "ru")


def print_timestamp_errors(work: Path) -> None:
    """Join the English clips into windows, in which their times are then known, and score both models' timestamps."""
    joined = PackedDataset(Dataset.open(str(work / "english.jsonl")), str(work / "joined"), Progress(False))
    joined.shards()
    report = owsmith.evaluate(work / "default-run", joined.folder, against=MODEL, limit=20)
    before, after = report["against"]["timestamp_error"], report["timestamp_error"]
    print(f"Timestamp error: {before:.2f} s -> {after:.2f} s, {report['difference']['timestamp_error_interval']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="the folder of curation.py")
    work = parser.parse_args().work.absolute()
    clips = [clip for clip in shared_clips("speech") if clip["set"] in ("librispeech-test-other", "commonvoice")]
    tests = [
        *(work / f"{name}.jsonl" for name in TEST_SETS),
        write_manifest(work / "english.jsonl", (clip for clip in clips if clip["language"] == "en")),
        write_manifest(work / "others.jsonl", [clip for clip in clips if clip["language"] in OTHER_LANGUAGES][::4]),
    ]
    print(hardware(), owsmith.train(work / "default", MODEL, work / "default-run", progress=True))
    report = owsmith.evaluate(work / "default-run", tests, against=MODEL)
    for source, difference in report["difference"]["by_source"].items():
        for name in ("wer", "language_accuracy"):
            before, after = (each["by_source"][source][name] for each in (report["against"], report))
            print(f"{Path(source).stem}, {name}: {before:.1%} -> {after:.1%}, {difference[f'{name}_interval']}")
    print(f"On silence and noise: {report['against']['on_silence']} -> {report['on_silence']}")
    print_timestamp_errors(work)
