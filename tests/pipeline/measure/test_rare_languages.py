"""Real speech in languages that Whisper lacks, with and without tags and translations."""

import json

import numpy as np
import pytest
from support import ledger, load_audio, rows, save_audio

import owsmith

pytestmark = pytest.mark.slow
ENGLISH = [
    "The government has promised to build more schools.",
    "Many people came to the meeting that day.",
    "He said that he would go back to his village.",
    "We should all help the children to learn.",
    "That is why they asked the president for help.",
    "It was very difficult for the players to win.",
]


@pytest.fixture(scope="module")
def built(shared_data, tmp_path_factory):
    """Build six Kinyarwanda sentences under each set of captions, and return the corpus."""
    raw = tmp_path_factory.mktemp("rare")
    clips = [json.loads(line) for line in (shared_data / "world/clips.jsonl").read_bytes().splitlines()]
    clips = [clip for clip in clips if clip["language"] == "rw"]
    audio = load_audio(shared_data / "world" / clips[0]["path"])
    for at, (name, tags) in enumerate({"both": ["rw", "en"], "translated": ["en"], "untagged": [""]}.items()):
        own = clips[6 * at : 6 * at + 6]
        parts = [audio[round(clip["start"] * 16_000) :][: round(clip["duration"] * 16_000)] for clip in own]
        save_audio(raw / f"{name}.wav", np.concatenate(parts))
        edges = np.cumsum([0, *map(len, parts)]) / 16_000
        stamps = [f"{edge // 60:02.0f}:{edge % 60:06.3f}" for edge in edges]
        for tag in tags:
            texts = ENGLISH if tag == "en" else [clip["text"] for clip in own]
            cues = [f"{stamps[index]} --> {stamps[index + 1]}\n{text}" for index, text in enumerate(texts)]
            (raw / ".".join(filter(None, (name, tag, "vtt")))).write_text("\n\n".join(["WEBVTT", *cues]))
    owsmith.build(raw, raw / "corpus")
    return raw / "corpus"


def transcript_languages(corpus, name):
    return {row["language"] for row in rows(corpus / "data") if row["task"] == "asr" and row["recording_id"] == name}


def test_the_track_that_is_spoken_beats_its_translation(built):
    assert ledger(built)["both"]["track"] == "both.rw.vtt"
    assert transcript_languages(built, "both") == {"kin"}


def test_a_translation_alone_is_no_transcript(built):
    assert not transcript_languages(built, "translated")


def test_without_a_tag_the_speech_is_kept_as_undetermined(built):
    assert transcript_languages(built, "untagged") == {"und"}
