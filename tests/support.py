"""Inputs and readers that several test files need."""

import pickle
import random
import uuid
from pathlib import Path

import apache_beam as beam
import av
import numpy as np
import pyarrow.parquet as pq
import soundfile
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from owsmith.io.audio import decode
from owsmith.io.config import load_recipe
from owsmith.pipeline.audit.examples import make_examples
from owsmith.pipeline.audit.report import make_report
from owsmith.pipeline.audit.summary import merge_summaries, summarise_part
from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.pipeline.evidence import write_evidence
from owsmith.pipeline.export.ledger import write_ledger
from owsmith.pipeline.filter import calibration, target
from owsmith.pipeline.filter.judge import judge
from owsmith.pipeline.pack.recording import pack_recording
from owsmith.pipeline.runtime.shuffle import sum_counts
from owsmith.schemas import evidence as records
from owsmith.schemas.recording import Recording, Span
from owsmith.schemas.selection import Measured

TESTS = Path(__file__).parent
WHISPER_TINY = load_recipe("owsm-v4").measure.witness
DATAFLOW_OPTIONS = [
    "--project=speech",
    "--region=europe-west4",
    "--temp_location=gs://speech/temp",
    "--sdk_container_image=images/owsmith:1",
]


def rows(folder):
    return [row for file in sorted(Path(folder).rglob("*.parquet")) for row in pq.read_table(file).to_pylist()]


def only_file(folder):
    (file,) = Path(folder).iterdir()
    return file


def ledger(corpus):
    return {row["recording_id"]: row for row in rows(corpus / "ledger/recordings")}


def dropped(row):
    return {part["reason"]: part["seconds"] for part in row["dropped"]}


def sample_file(sample, identifier, suffix):
    return next(file for file in sample.iterdir() if f"[{identifier}]" in file.name and file.name.endswith(suffix))


def load_audio(path):
    with decode(str(path)) as audio:
        return audio.samples(0, audio.length)


def save_audio(path, samples, codec="pcm_s16le", rate=16_000, layout="mono"):
    frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = 16_000, 0
    if codec == "mp3":  # PyAV's own MP3 encoder overflows its buffer at 44.1 kHz
        resampler = av.AudioResampler("fltp", layout, rate)
        channels = np.hstack([part.to_ndarray() for part in resampler.resample(frame) + resampler.resample(None)])
        soundfile.write(path, channels.T, rate, format="MP3")
        return path
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        file.mux(stream.encode(frame) + stream.encode(None))
    return path


def save_silent_film(path):
    with av.open(str(path), "w") as file:
        stream = file.add_stream("mpeg4", rate=5, width=16, height=16)
        for _ in range(10):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), format="rgb24")))
        file.mux(stream.encode(None))
    return path


def made_up_text(seed, lines, words=9):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(words)) for _ in range(lines)]


def spoken(texts, voice=0, start=0.0, jitter=0.0, language="eng", **figures):
    """Return aligned lines. A word's length depends on the word and the voice, so equal voices have equal timing."""
    noise, lines, at = random.Random(start), [], start
    for text in texts:
        words = []
        for word in text.split() if " " in text else text:
            length = random.Random(f"{voice}{word}").uniform(0.15, 0.5)
            shift = noise.uniform(-jitter, jitter)
            words.append(records.Word(word, at + 0.1 + shift, at + 0.05 + length + shift))
            at += length
        span = Span(round(words[0].start - 0.05, 3), round(words[-1].end + 0.05, 3))
        letters = len(text.replace(" ", ""))
        alignment = records.LineAlignment(span, tuple(words), **{"letters": letters} | figures)
        sure = records.LanguagePosterior(language, 1.0, 1.0)
        lines.append(records.Line(text, text, span, alignment, language, sure, sure, records.LineScores(4.0, 0.0)))
        at += 0.3
    return lines


def evidence_of(lines, **fields):
    """Return evidence with one caption track. Each field goes to the record that has it."""
    end = max((line.alignment.span.end for line in lines if line.alignment), default=0.0)
    languages = dict.fromkeys(("language", "language_tagged", "language_read", "language_heard"), lines[0].language)
    track = {"kind": records.TrackKind.CAPTIONS, "lines": tuple(lines), "name": "track.vtt"} | languages
    track |= {name: fields.pop(name) for name in records.Track.__dataclass_fields__ if name in fields}
    return records.Evidence(**{"duration": end + 1, "tracks": (records.Track(**track),)} | fields)


def measured(folder, name, lines, channel=None, **fields):
    path = str(folder / f"{name}.json.gz")
    write_evidence(path, evidence_of(lines, **fields))
    return Measured(Recording(name, f"{name}.wav", f"{name}.wav", channel_id=channel or name), path)


def scored(selections, recipe):
    """Do what `ScoreLines` does, without Beam."""

    def totals(field):
        by_group = {}
        for group, histogram in (pair for it in selections for pair in getattr(it.histograms, field).items()):
            by_group.setdefault(group, []).append(histogram)
        return [(group, sum_counts(histograms)) for group, histograms in by_group.items()]

    selections = list(map(calibration.with_histograms, selections))
    calibrations = dict(calibration.fit_calibration(*pair) for pair in totals("log_ratios"))
    selections = [
        target.drop_likely_wrong(calibration.with_scores(it, calibrations), recipe.filter) for it in selections
    ]
    selections = list(map(target.with_histograms, selections))
    highest_bins = dict(target.highest_bin(*pair, recipe.filter) for pair in totals("errors"))
    return [target.drop_over_target(selection, highest_bins, recipe.filter) for selection in selections]


def judged(recording, recipe):
    return scored([judge(recording, recipe)], recipe)[0]


def selected(folder, name, lines, **fields):
    return judged(measured(folder, name, lines, **fields), load_recipe())


def select(folder, recordings, *steps):
    def keep(selection):
        (folder / f"{uuid.uuid4()}.result").write_bytes(pickle.dumps(selection))

    with beam.Pipeline(FnApiRunner()) as pipeline:
        selections = pipeline | beam.Create(recordings)
        for step in steps:
            selections |= step
        _ = selections | beam.Map(keep)
    return {each.id: each for each in (pickle.loads(file.read_bytes()) for file in folder.glob("*.result"))}


def lines_dropped_as(selection, reason):
    return [index for index, line_reason in enumerate(selection.reasons) if line_reason == reason]


def audit_of(folder, selections):
    """Return the audit report on made-up recordings, by way of a real ledger in two parts."""
    recipe = load_recipe()
    packed = [pack_recording(selection, recipe) for selection in selections]
    parts = [packed[::2], packed[1::2]]
    written = [write_ledger(part, recipe, str(folder), str(folder)).files[0] for part in enumerate(parts)]
    summary = merge_summaries(
        summarise_part((LedgerFiles(str(folder), Path(file.path).name), None, None)) for file in written
    )
    report = make_report(summary, None, recipe)
    return report | make_examples(summary, [finding["kind"] for finding in report["findings"]])
