"""Fine-tune whisper-tiny with the default settings on the curation experiment's corpus, and measure what it loses."""

import argparse
from pathlib import Path

from curation import MODEL, TEST_SETS
from curation_data import shared_clips, write_manifest
from timing import hardware

import owsmith

OTHER_LANGUAGES = ("de", "es", "fr", "pl", "ru")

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
    if not (work / "timed/manifest.json").exists():  # only a corpus has the times of sentences within a window
        stretches = (work / "scenes.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
        (work / "timed.jsonl").write_text("".join(stretches[::4]), encoding="utf-8")
        recipe = owsmith.load_recipe("default").changed(splits={"dev": 0, "test": 0})
        owsmith.build(work / "timed.jsonl", work / "timed", recipe=recipe)
    tests.append(work / "timed")
    print(hardware(), owsmith.train(work / "default", MODEL, work / "default-run", progress=True))
    report = owsmith.evaluate(work / "default-run", tests, against=MODEL)
    for source, difference in report["difference"]["by_source"].items():
        for name in ("wer", "language_accuracy"):
            before, after = (each["by_source"][source][name] for each in (report["against"], report))
            print(f"{Path(source).stem}, {name}: {before:.1%} -> {after:.1%}, {difference[f'{name}_interval']}")
    before, after = report["against"]["timestamp_error"], report["timestamp_error"]
    print(f"Timestamp error: {before:.2f} s -> {after:.2f} s")
    print(f"On silence and noise: {report['against']['on_silence']} -> {report['on_silence']}")
