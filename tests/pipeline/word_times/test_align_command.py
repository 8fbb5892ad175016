"""Test `align` and the word times of `transcribe`, with the real models, and their formats in other libraries."""

import json
import shutil

import pysubs2
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layouts import speech, write
from praatio import textgrid
from support import WHISPER_TINY, sample_file

import owsmith
from owsmith.schemas.transcript import Segment, TimedWord

STARS, SAID = speech()
TEXT = " ".join(each.text for each in SAID)
UNSPOKEN = "Quick zebras rarely jump over frozen bridges in July."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("align")
    write(folder / "night sky.wav", STARS)
    texts = [SAID[0].text, UNSPOKEN, f"[music] {SAID[1].text}", *(each.text for each in SAID[3:])]
    write(folder / "night sky.txt", "\r\n".join(texts).encode("utf-16"))
    return folder


@pytest.fixture(scope="module")
def aligned(folder):
    (transcript,) = owsmith.align(folder / "night sky.wav")
    return transcript


def test_each_written_word_lies_in_its_sentence_past_speech_without_text_and_text_without_speech(aligned):
    expected = [(word, each) for each in (*SAID[:2], *SAID[3:]) for word in each.text.split()]
    assert [word.text for word in aligned.words] == [word for word, _ in expected]
    for word, (_, each) in zip(aligned.words, expected, strict=True):
        assert each.start <= word.start < word.end <= each.end
    assert (aligned.language, aligned.unaligned, aligned.error) == ("eng", (UNSPOKEN,), None)


def test_subtitles_open_in_pysubs2_by_line_and_by_word(aligned):
    for format in ("srt", "vtt"):
        for by_word, items in ((False, aligned.segments), (True, aligned.words)):
            events = pysubs2.SSAFile.from_string(owsmith.format_transcript(aligned, format, by_word=by_word))
            assert [(event.start / 1000, event.end / 1000, event.text) for event in events] == [it[:3] for it in items]


def open_textgrid(transcript, folder):
    path = write(folder / "a.TextGrid", owsmith.format_transcript(transcript, "textgrid"))
    return textgrid.openTextgrid(str(path), includeEmptyIntervals=True, reportingMode="error")


def test_a_textgrid_opens_in_praatio_and_a_ctm_has_five_fields(aligned, tmp_path):
    grid = open_textgrid(aligned, tmp_path)
    for name, items in (("lines", aligned.segments), ("words", aligned.words)):
        assert [tuple(entry) for entry in grid.getTier(name).entries if entry.label] == [it[:3] for it in items]
    rows = [line.split() for line in owsmith.format_transcript(aligned, "ctm").splitlines()]
    assert [(name, channel, float(start), text) for name, channel, start, _, text in rows] == [
        ("night_sky", "1", word.start, word.text) for word in aligned.words
    ]


@pytest.mark.model_free
@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4), st.sampled_from(["a", '"b"', "é,", "x=1"])), max_size=8)
)
def test_a_textgrid_keeps_every_word_whatever_their_times(tmp_path_factory, items):
    words = tuple(TimedWord(start, start + length, text) for start, length, text in sorted(items))
    transcript = owsmith.Transcript("", tuple(Segment(*word) for word in words), "eng", 10.0, words=words)
    entries = open_textgrid(transcript, tmp_path_factory.getbasetemp()).getTier("words").entries
    assert " ".join(entry.label for entry in entries).split() == [word.text for word in words]
    assert [0, *(entry.end for entry in entries)] == [*(entry.start for entry in entries), 10]


def test_a_folder_is_mirrored_and_a_bad_file_costs_only_itself(folder, sample, tmp_path, run):
    shutil.copytree(folder, tmp_path / "in/a")
    for suffix in ("webm", "srt"):
        shutil.copy(sample_file(sample, "bicycle", suffix), tmp_path / "in")
    write(tmp_path / "in/broken.wav", b"RIFF")
    write(tmp_path / "in/broken.txt", TEXT)
    threads = torch.get_num_threads(), torch.backends.cudnn.enabled
    code, _, errors = run("align", tmp_path / "in", "--format", "TextGrid", "--out", tmp_path / "out")
    assert code == 1 and "broken.wav was not aligned" in errors and "Lines not found in a/night sky.wav: 1" in errors
    written = {str(path.relative_to(tmp_path / "out")) for path in tmp_path.glob("out/**/*.*")}
    assert written == {"a/night sky.TextGrid", "Bicycle [bicycle].TextGrid"}
    assert (torch.get_num_threads(), torch.backends.cudnn.enabled) == threads


def test_one_file_goes_to_standard_output_or_to_a_new_file(folder, tmp_path, run):
    inputs = folder / "night sky.wav", write(tmp_path / "other.lab", TEXT), "--language", "en"
    code, output, _ = run("align", *inputs)
    assert code == 0 and [word["text"] for word in json.loads(output)["words"]] == TEXT.split()
    assert run("align", *inputs, "--out", tmp_path / "a.srt")[:2] == (0, "")
    assert pysubs2.load(str(tmp_path / "a.srt"))[0].text.startswith(SAID[0].text)
    assert "is there already" in run("align", *inputs, "--out", tmp_path / "a.srt")[0]


@pytest.mark.model_free
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["night sky.wav", "gone.txt"], "gone.txt does not exist"),
        (["night sky.txt", "night sky.wav"], "is no audio or video"),
        ([".", "night sky.txt"], "is a folder"),
        (["night sky.wav", "--language", "Klingon?"], "no language code"),
        (["night sky.wav", "--format", "doc"], "no format doc"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(folder, monkeypatch, run, arguments, message):
    monkeypatch.chdir(folder)
    assert message in run("align", *arguments)[0]


def test_transcribe_times_the_words_that_it_writes(folder, aligned, run):
    command = "transcribe", WHISPER_TINY, folder / "night sky.wav", "--format", "json", "--words"
    result = json.loads(run(*command)[1])
    assert [word["text"] for word in result["words"]] == result["text"].split()
    starts = {word["text"]: word["start"] for word in result["words"]}
    expected = {word.text: word.start for word in aligned.words if word.text in ("thousand", "before", "band")}
    assert len(expected) == 3 and {text: starts[text] for text in expected} == pytest.approx(expected, abs=0.05)
    assert "have no times" in run(*command, "--to", "en")[0]
