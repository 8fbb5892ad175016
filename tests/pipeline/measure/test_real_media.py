"""Test builds from media as people have it: subtitle streams, several audio streams, and channels that differ."""

import io
import json
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from layouts import GERMAN, speech, write
from support import ledger, load_audio, rows

import owsmith
from owsmith.io.audio import decode
from owsmith.language.words import split_words
from owsmith.pipeline.audit.playback import cut_from_input
from owsmith.pipeline.export.sound_quality import sound_quality
from owsmith.schemas.recording import Recording

STARS, SAID = speech()
OTHER = np.resize(speech("bread")[0], len(STARS))
TEXT = " ".join(each.text for each in SAID)


def subtitles(texts):
    times = [" --> ".join(f"00:00:{time:06.3f}" for time in (each.start, each.end)) for each in SAID]
    return "".join(f"{time}\n{text}\n\n" for time, text in zip(times, texts, strict=True))


PLAIN = subtitles([each.text for each in SAID])


def write_container(path, sounds, subtitle_codec=None):
    """Write a stream for each sound and, given a codec, one of subtitles."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream("flac", rate=16_000, layout="mono") for _ in sounds]
        if subtitle_codec:
            text_stream = container.add_mux_stream(subtitle_codec, time_base=Fraction(1, 1000))
            text_stream.metadata["language"] = "eng"
        for stream, samples in zip(streams, sounds, strict=True):
            frame = av.AudioFrame.from_ndarray((32767 * samples[None]).astype(np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = 16_000, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        for each in SAID if subtitle_codec else ():
            text = each.text.encode()
            packet = av.Packet(len(text).to_bytes(2) + text if subtitle_codec == "mov_text" else text)
            packet.stream, packet.time_base = text_stream, Fraction(1, 1000)
            packet.pts = packet.dts = round(1000 * each.start)
            packet.duration = round(1000 * (each.end - each.start))
            container.mux(packet)


@pytest.fixture(scope="module")
def built(recipe, tmp_path_factory):
    raw = tmp_path_factory.mktemp("media") / "raw"
    for name, channels in (("inverted", [STARS, -STARS]), ("two_talks", [3 * OTHER, STARS])):
        write(raw / f"{name}.wav", np.stack(channels, 1) / 3)
    write_container(raw / "second_stream.mkv", [OTHER, STARS])
    write_container(raw / "in_mkv.mkv", [STARS], "subrip")
    write_container(raw / "in_mp4.mp4", [STARS], "mov_text")
    for name in ("inverted", "two_talks", "second_stream"):
        write(raw / f"{name}.srt", PLAIN)
    texts = [each.text for each in SAID]
    marked = [f"ana's phone: {texts[0]}", f"♪ {texts[1]} ♪", texts[2].replace("eyes", "[ __ ]"), *texts[3:]]
    transcript = [
        "A Night Under the Stars",
        "Transcript of episode 12",
        "Mary Smith",
        *texts,
        "Copyright 2020 by the author",
    ]
    for name, captions in (
        ("marked.srt", subtitles(marked)),
        ("bilingual.srt", subtitles(map("\n".join, zip(GERMAN, texts, strict=True)))),
        ("titled.txt", "\n\n".join(transcript)),
    ):
        write(write(raw / name, captions).with_suffix(".flac"), STARS)
    lenient = recipe.changed(dedup={"enabled": False, "overlap_words": 100}, splits={"dev": 0, "test": 0})
    owsmith.build(raw, raw.parent / "corpus", recipe=lenient)
    return raw.parent / "corpus"


def windows(corpus, name, task="asr"):
    return [row for row in rows(corpus / "data") if (row["recording_id"], row["task"]) == (name, task)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stream", "channel"),
    [
        *(("inverted", None, 0), ("two_talks", None, 1), ("second_stream", 1, None)),
        *((name, None, None) for name in ("in_mkv", "in_mp4", "bilingual", "titled")),
    ],
)
def test_the_window_has_the_whole_text_and_the_sound_that_matches_it(built, name, stream, channel):
    (row,), entry = windows(built, name), ledger(built)[name]
    assert (row["text"], entry["audio_stream"], entry["audio_channel"]) == (TEXT, stream, channel)
    clip = soundfile.read(io.BytesIO(row["audio"]["bytes"]))[0]
    assert np.corrcoef(clip, STARS[round(16_000 * row["start"]) :][: len(clip)])[0, 1] > 0.99
    assert row["level"] == pytest.approx(10 * np.log10(np.mean(clip**2)), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inverted.wav", "two_talks.wav", "second_stream.mkv"])
def test_an_audit_plays_the_sound_that_was_measured(built, name, tmp_path):
    clip = ledger(built)[name.partition(".")[0]] | {"start": 1.0, "end": 3.0, "group": "kept"}
    cut_from_input((Recording(name, str(built.with_name("raw") / name), name), [(0, clip)]), str(tmp_path), {})
    heard = load_audio(tmp_path / "0.mp3")
    assert np.corrcoef(heard[:32_000], STARS[16_000:48_000])[0, 1] > 0.9


@pytest.mark.slow
def test_the_other_language_of_a_cue_is_its_translation(built):
    assert [(row["target_language"], row["text"]) for row in windows(built, "bilingual", "st")] == [
        ("deu", " ".join(GERMAN))
    ]


@pytest.mark.slow
def test_names_lyrics_and_masked_words_are_marked(built):
    first, second = windows(built, "marked")
    assert [(part["speaker"], part["text"]) for part in first["segments"]] == [
        ("ana's phone", SAID[0].text),
        (None, SAID[1].text),
    ]
    assert (first["sung"], second["sung"], second["text"]) == (True, False, f"{SAID[3].text} {SAID[4].text}")
    assert "masked_word" in {each["reason"] for each in ledger(built)["marked"]["dropped"]}


@pytest.mark.model_free
def test_samples_that_are_not_numbers_cost_only_themselves(tmp_path):
    samples = np.repeat(STARS, 3)
    samples[[1000, 90_000]] = np.nan, np.inf
    soundfile.write(tmp_path / "a.wav", samples, 48_000, "FLOAT")
    with decode(str(tmp_path / "a.wav")) as audio:
        assert np.corrcoef(audio.samples(0, len(STARS)), STARS)[0, 1] > 0.9


@pytest.mark.model_free
def test_a_telephone_band_and_clipping_are_measured():
    def measured(samples):
        return sound_quality((32767 * samples).astype(np.int16))

    spectrum = np.fft.rfft(STARS)
    narrow = np.fft.irfft(np.where(np.fft.rfftfreq(len(STARS), 1 / 16_000) < 3400, spectrum, 0))
    assert measured(narrow)["bandwidth"] == pytest.approx(3400, abs=200) and measured(STARS)["bandwidth"] > 6000
    assert measured(STARS)["clipping"] < 0.0001 and measured(np.clip(8 * STARS, -1, 1) / 4)["clipping"] > 0.01


def letters(text):
    return "".join(split_words(text))


@pytest.mark.slow
def test_each_shared_case_keeps_what_is_spoken_and_no_more(shared_data, recipe, tmp_path):
    cases = [folder for folder in sorted((shared_data.parent / "cases").iterdir()) if folder.is_dir()]
    lenient = recipe.changed(dedup={"enabled": False, "overlap_words": 100}, splits={"dev": 0, "test": 0})
    owsmith.build(shared_data.parent / "cases", tmp_path, recipe=lenient)
    for case in cases:
        truth = " ".join(text for *_, text in json.loads((case / "truth.json").read_bytes()))
        spoken = letters(truth)
        labels = [row["text"] for row in windows(tmp_path, f"{case.name}/talk")]
        kept = letters(" ".join(labels))
        assert all(letters(label) in spoken for label in labels), case.name
        assert len(kept) > len(spoken) / 2 if case.name.startswith("censored") else kept == spoken, case.name
        marks = (" ", "≪", "≫", "→", "＜", "～") if "。" in labels[0] else ("*",) if " -" in truth else (" -", "*")
        assert not any(mark in label for label in labels for mark in marks), case.name
    assert not windows(tmp_path, "description_track_beside/talk", "st")
