"""Test pseudo-labelling through the command line, with real models: corrections, languages and refusals."""

import json
import shutil

import pytest
from support import ledger, rows, sample_file

import owsmith
from owsmith.language.words import split_words
from owsmith.pipeline.captions.read import read_captions
from owsmith.pipeline.repair.teacher import excerpts_around
from owsmith.schemas.recording import Span

TEACHER = "openai/whisper-base"
MISHEARD = {"towel": "tower", "patience": "patients and more", "oven": "ocean", "crust": "trust fund"}


def add_recording(folder, sample, name, source, language, **metadata):
    folder.mkdir(exist_ok=True)
    shutil.copy(sample_file(sample, source, "webm"), folder / f"{name}.webm")
    metadata |= {"id": name, "language": language, "license": "CC-BY-4.0"}
    (folder / f"{name}.info.json").write_text(json.dumps(metadata))


@pytest.fixture(scope="module")
def built(sample, tmp_path_factory):
    """Return a corpus, and the right text of the automatic captions in it, which have some wrong words."""
    raw = tmp_path_factory.mktemp("teacher") / "raw"
    add_recording(raw, sample, "bread", "bread", "en", automatic_captions={"en": [{"ext": "srt"}]})
    add_recording(raw, sample, "rare", "bicycle", "rw")
    cues, blocks = read_captions(sample_file(sample, "bread", "vtt")).cues, []
    right = [cue.text.lower().translate(str.maketrans("", "", ".,")) for cue in cues]
    for number, (cue, text) in enumerate(zip(cues, right, strict=True), start=1):
        times = " --> ".join(f"00:00:{time:06.3f}".replace(".", ",") for time in cue.span)
        blocks.append(f"{number}\n{times}\n{' '.join(MISHEARD.get(word, word) for word in text.split())}\n\n")
    (raw / "bread.en.srt").write_text("".join(blocks))
    owsmith.build(raw, raw.parent / "corpus", pseudo_label=TEACHER, workers=2)
    return raw.parent / "corpus", " ".join(right)


def test_an_automatic_caption_is_corrected_in_its_own_style_and_the_ledger_shows_it(built):
    corpus, right = built
    lines = [line for line in rows(corpus / "ledger/lines") if line["recording_id"] == "bread" and line["window_id"]]
    corrected = [line for line in lines if line["corrected"]]
    assert len(corrected) >= 2 and {line["label_source"] for line in corrected} == {"automatic"}
    assert all(line["text"] in right and line["raw_text"] not in right for line in corrected)
    assert not {"ocean", "fund", "patients"} & {word for line in lines for word in split_words(line["text"])}
    repaired = {row["id"] for row in rows(corpus / "data") if "words_corrected" in row["repairs"]}
    assert repaired == {line["window_id"] for line in corrected}


def test_a_language_that_the_teacher_lacks_is_declined_with_that_cause(built, run):
    corpus, _ = built
    row = ledger(corpus)["rare"]
    assert (row["reason"], row["not_pseudo_labelled"]) == ("no_captions", "the model cannot write kin")
    _, out, _ = run("build", corpus.parent / "raw", "--out", corpus, "--workers", 2)
    assert "Not pseudo-labelled, in 1 recordings: the model cannot write kin." in out
    again = shutil.copytree(corpus, corpus.with_name("without"))
    _, out, _ = run("build", corpus.parent / "raw", "--out", again, "--pseudo-label", "none", "--workers", 2)
    assert "hours have no captions" in out and "--pseudo-label openai/whisper-large-v3-turbo" in out


def test_speech_in_another_language_than_english_is_pseudo_labelled(shared_data, tmp_path):
    clips = map(json.loads, (shared_data / "speech/clips.jsonl").read_text(encoding="utf-8").splitlines())
    spanish = [clip for clip in clips if (clip["set"], clip["language"]) == ("commonvoice", "es")][:6]
    (tmp_path / "raw").mkdir()
    for clip in spanish:
        shutil.copy(shared_data / "speech" / clip["path"], tmp_path / "raw")
    manifest = owsmith.build(tmp_path / "raw", tmp_path / "corpus", pseudo_label=TEACHER, workers=2)
    windows = rows(tmp_path / "corpus/data")
    assert {(row["language"], row["label_source"]) for row in windows} == {("spa", "model")}
    spoken = {word for clip in spanish for word in split_words(clip["text"])}
    written = [word for row in windows for word in split_words(row["text"])]
    assert sum(word in spoken for word in written) >= 0.8 * len(written)
    assert 0.005 < manifest.estimated_label_error < 0.08


@pytest.mark.slow
def test_the_fillers_of_unscripted_english_are_in_its_pseudo_labels(shared_data, tmp_path):
    owsmith.build(shared_data / "spontaneous", tmp_path / "corpus", pseudo_label=TEACHER, workers=2)
    written = [word for row in rows(tmp_path / "corpus/data") for word in split_words(row["text"] or "")]
    assert 3 <= written.count("um") + written.count("uh") <= 16  # the speaker says 14


@pytest.mark.model_free
def test_regions_that_fit_one_window_are_decoded_together():
    regions = [Span(1, 3), Span(20, 22), Span(40, 100), Span(101, 102), Span(150, 151)]
    assert excerpts_around(regions, 152) == [(0, 24), (38, 104), (148, 152)]
