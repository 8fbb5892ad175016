"""Fuzz one of our parsers: uv run --with atheris scripts/fuzz.py TARGET -max_total_time=600

A parser may refuse its input with `BadRecording` or `UserError`. Any other exception, a hang or 2 GB is a finding.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["owsmith"], enable_loader_override=False):
    from owsmith.io import storage
    from owsmith.pipeline.captions.read import parse_captions
    from owsmith.pipeline.crawl.seeds import read_seed
    from owsmith.pipeline.decontaminate.phrases import hash_passages
    from owsmith.pipeline.decontaminate.test_sets import read_test_set
    from owsmith.pipeline.ingest.detect import read_utterances
    from owsmith.pipeline.ingest.discover import find_inputs
    from owsmith.pipeline.ingest.join import join_utterances
    from owsmith.pipeline.ingest.manifests import ManifestFile
    from owsmith.pipeline.text.restyle import copy_case_and_punctuation
    from owsmith.pipeline.text.split_lines import cues_to_lines
    from owsmith.pipeline.text.spoken_form import spoken_words
    from owsmith.schemas.errors import BadRecording, UserError
    from owsmith.schemas.licenses import normalise_license
    from owsmith.schemas.recording import Cue

Check = Callable[[Path, list[str], bytes], None]
NEXT_FILE = b"\n====\n"

_SOURCES = [{"type": "file", "channels": [0], "source": "a.wav"}]
_RECORDING = {"id": "a", "sources": _SOURCES, "duration": 9.5, "channel_ids": [0], "transforms": [{"name": "Volume"}]}
_SUPERVISION = {
    "id": "s",
    "recording_id": "a",
    "start": 1,
    "duration": 2.5,
    "channel": 0,
    "text": "Hi",
    "custom": {"translated_text": {"de": "Hallo"}},
}
_ROW = {"audio_filepath": "a.wav", "offset": 1.5, "duration": 2, "text": "Hi", "target_lang": "de", "source_lang": "en"}
_WINDOW = {"source_start": 1, "source_recording_id": "r", "segments": [{"start": 0, "end": 1, "text": "Hi"}]}
_TTML = (
    '<tt xmlns="http://www.w3.org/ns/ttml" frameRate="25">'
    '<body><div begin="1s"><p begin="00:00:01:05" dur="20f">A<br/><span>b</span></p></div></body></tt>'
)


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


def captions(_: Path, names: list[str], data: bytes) -> None:
    cues_to_lines(parse_captions(text_of(data), names[0]).cues)


def labels(_: Path, __: list[str], data: bytes) -> None:
    text, _, proposal = text_of(data).partition("\0")
    for line in cues_to_lines([Cue(text)]):
        list(spoken_words(line.fuller, ("eng", "deu", "zho", "rus", "ara")[len(data) % 5]))
    copy_case_and_punctuation(text.splitlines(), proposal, "eng")
    normalise_license(text)


def write(folder: Path, names: list[str], data: bytes) -> None:
    """Split the fuzzer's input at `NEXT_FILE`, and write the parts to the named files."""
    for name, content in zip(names, [*data.split(NEXT_FILE), *[b""] * len(names)], strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def manifests(folder: Path, names: list[str], data: bytes) -> None:
    write(folder, names, data)
    for entry in find_inputs(str(folder)):
        if isinstance(entry, ManifestFile):
            for utterance in read_utterances(entry):
                list(join_utterances([utterance]))


def test_sets(folder: Path, names: list[str], data: bytes) -> None:
    write(folder, names, data)
    hash_passages(read_test_set(str(folder)).passages, 8)


def seeds(folder: Path, names: list[str], data: bytes) -> None:
    write(folder, names, data)
    for name in names:
        list(read_seed(str(folder / name)))


# Each target has a function to fuzz, and the names and seed contents of its files.
TARGETS: dict[str, tuple[Check, dict[str, str]]] = {
    "vtt": (
        captions,
        {
            "a.vtt": "WEBVTT\n\nNOTE x\n\n1\n00:01.000 --> 00:00:02,5 align:start\n"
            " \nA<00:00:01.5><c> b</c>\n\n0:00:03.0,0:00:04.0\nA b\nc\n"
        },
    ),
    "json3": (
        captions,
        {
            "a.json3": '{"events": [{"tStartMs": 1, "dDurationMs": 9, "aAppend": 1, '
            '"segs": [{"utf8": "A", "tOffsetMs": 2, "acAsrConf": 0}]}]}'
        },
    ),
    "xml": (captions, {"a.ttml": _TTML}),
    "labels": (labels, {"": "- JO: <i>It's</i> $1,234.50 (or 3rd) [x] &amp; 12:30 ♪ 今天\0It's, $1,234.50."}),
    "kaldi": (
        manifests,
        {
            "wav.scp": "a a.wav\nb x.ark:12\nc cat c |",
            "segments": "s a 0.5 2\nt b 0 -1",
            "text": "s <eng><st_deu><0.00> Hi<1.00>\nt b",
            "utt2spk": "s x",
            "1-2.trans.txt": "1-2-0003 HI",
        },
    ),
    "lhotse": (
        manifests,
        {
            "recordings.jsonl": json.dumps(_RECORDING),
            "supervisions.jsonl": json.dumps(_SUPERVISION),
            "cuts.jsonl": json.dumps(
                {"id": "c", "type": "MonoCut", "start": 0, "recording": _RECORDING, "supervisions": [_SUPERVISION]}
            ),
        },
    ),
    "rows": (
        manifests,
        {
            "a.jsonl": f"{json.dumps(_ROW)}\n{json.dumps(_ROW | _WINDOW)}",
            "b.csv": 'sep=;\npath;sentence;duration;offset\na.wav;"Hi";1,5;0',
        },
    ),
    "yodas": (
        manifests,
        {
            "en000/text/0.json": '[{"audio_id": "v", "text": {"v-00001-00000100-00000200": "Hi"}}]',
            "en000/duration/0.txt": "v 9.5",
            "en000/audio/0.tar.gz": "",
        },
    ),
    "test_sets": (
        test_sets,
        {
            "a.jsonl": '{"a": [{"text": "One two", "translation": {"de": "Eins"}}]}',
            "b.csv": 'id,text\n1,"One two"',
            "c.txt": "a-1 One two",
            "d.stm": ";; x\na 1 s 0.5 2 <o,f0,male> it 's(2) <sil>",
            "e.ctm": "a 1 0.5 0.2 one 0.9",
            "f.lab": "0 100 one -1.5",
            "text": "a One two",
        },
    ),
    "seeds": (
        seeds,
        {
            "a.txt": "how things work\nhttps://www.youtube.com/watch?v=aaaaaaaaaaa&list=PLaaaaaaaaaaaaaaaa\n@name\nyoutu.be/aaaaaaaaaaa",
            "enwiki-latest-all-titles-in-ns0": "page_title\nA_title_(thing)",
        },
    ),
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"Name one of {', '.join(TARGETS)}.")
    storage._encoding = lambda _: "utf-8"  # chardet is not ours, and would take nearly all of the time
    check, files = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        (seed_corpus := Path(scratch) / "found").mkdir()
        (seed_corpus / "first").write_bytes(NEXT_FILE.join(text.encode() for text in files.values()))

        def try_one(data: bytes) -> None:
            with suppress(BadRecording, UserError):
                check(Path(scratch) / "input", list(files), data)

        atheris.Setup([sys.argv[0], str(seed_corpus), "-timeout=20", "-max_len=4096", *sys.argv[2:]], try_one)
        atheris.Fuzz()
