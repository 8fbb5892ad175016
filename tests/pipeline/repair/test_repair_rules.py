"""The rules of the repairs, on made-up evidence and real caption files."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import evidence_of, judged, load_audio, made_up_text, measured, select, selected, spoken

import owsmith
from owsmith import Reason
from owsmith.language.words import split_words
from owsmith.models.scoring.whisper_scorer import Reading
from owsmith.models.vad.speech_regions import VAD_FRAME_SECONDS, VadResult
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.nospeech import find_silences
from owsmith.pipeline.measure.subtitles import cues_are_in_sync
from owsmith.pipeline.measure.text_scores import score_texts
from owsmith.pipeline.pack.windows import Window, sample_silences
from owsmith.pipeline.repair.regions import unlabelled_regions
from owsmith.pipeline.text.machine_captions import detect_machine_captions
from owsmith.pipeline.text.restyle import copy_case_and_punctuation
from owsmith.pipeline.text.split_lines import cues_to_lines
from owsmith.schemas import evidence as records
from owsmith.schemas.evidence import PathCost
from owsmith.schemas.recording import Cue, Span
from owsmith.schemas.spans import complement, overlap_seconds


@pytest.mark.parametrize(
    ("lines", "proposal", "expected"),
    [
        (
            ["WELL I MET ANNA", "IN PARIS DID YOU"],
            "well, i met Anna in Paris. did you?",
            ["Well, I met Anna", "in Paris. Did you?"],
        ),
        (
            ["we'll pay $3.50 for the well-known one"],
            "Well pay $3.50, for the well-known one.",
            ["We'll pay $3.50, for the well-known one."],
        ),
        (["one two three four five"], 'Sure: "One, two, three, four, five."', ["One, two, three, four, five."]),
        (["one two three four five"], "One two, and so on.", None),
        (["今天天气很好我们走吧"], "今天天气很好，我们走吧。", ["今天天气很好，我们走吧。"]),
    ],
)
def test_only_case_and_marks_are_taken_from_a_proposal(lines, proposal, expected):
    assert copy_case_and_punctuation(lines, proposal, "eng") == expected


@given(
    st.lists(st.sampled_from(["a", "its", "it's", "3.5", "35", "ß", "ıi", "天", "気", "-"]), min_size=1), st.randoms()
)
def test_no_proposal_changes_a_word(words, chance):
    styles = [str, str, str.upper, str.title, lambda word: word + ",", lambda word: word + "."]
    proposal = " ".join(chance.choice(styles)(word if chance.random() < 0.9 else "other") for word in words)
    if restyled := copy_case_and_punctuation([" ".join(words)], proposal, "eng"):
        assert split_words(restyled[0]) == split_words(" ".join(words))


@given(st.lists(st.tuples(st.integers(-5, 50), st.integers(1, 20))), st.integers(0, 40), st.integers(0, 20))
def test_spans_agree_with_sets_of_seconds(given_spans, start, length):
    left = list(complement([Span(at, at + size) for at, size in given_spans], 45))
    free = set(range(45)).difference(*(range(at, at + size) for at, size in given_spans))
    assert [second for span in left for second in range(int(span.start), int(span.end))] == sorted(free)
    assert overlap_seconds(Span(start, start + length), left) == len(free.intersection(range(start, start + length)))


def voice_in(spans, duration):
    times = np.arange(int(duration / VAD_FRAME_SECONDS)) * VAD_FRAME_SECONDS
    speech = np.any([(span.start <= times) & (times < span.end) for span in spans], axis=0).astype(np.float32)
    return VadResult(speech, speech)


class Heard:
    """Stands for both the audio and a witness, which hears speech in a clip that starts after 150 s."""

    duration = 200.0

    def clip(self, span):
        return span

    def no_speech_probability(self, clip):
        return 0.9 if clip.start < 150 else 0.1


def test_silence_keeps_clear_of_any_hint_of_speech():
    first, second, third = (spoken(made_up_text(at, 1), start=at)[0] for at in (5, 60, 90))
    lines = [first, second, records.Line("", "words that were sung"), third]
    voice = voice_in([first.cue, Span(30, 30.2), second.cue, third.cue], 200)
    found = [each.span for each in find_silences(Heard(), voice, Heard(), lines, excluded=[Span(40, 50)])]
    assert [round(span.start) for span in found[:4]] == pytest.approx([0, first.cue.end, 31, 50], abs=1)
    assert not any(
        overlap_seconds(span, [first.cue, Span(29.6, 30.6), Span(39.6, 50.4), Span(60, 93)]) for span in found
    )
    assert all(3 <= span.end - span.start <= 30 and span.start < 150 for span in found)


@pytest.mark.parametrize("share", [0, 0.1, 0.25, 1])
def test_the_recipes_share_of_silence_is_taken(share):
    silences = tuple(records.Silence(Span(10 * at, 10 * at + 5), 1.0) for at in range(4))
    evidence, windows = evidence_of(spoken(["a b"]), silences=silences), [Window([0], Span(0, 9), False)]
    taken = [each for name in range(1000) for each in sample_silences(evidence, windows, str(name), share)]
    assert len(taken) == pytest.approx(3000 * share, rel=0.15) and silences[0] not in taken
    assert not sample_silences(evidence, [], "nothing kept", share)


def test_a_translation_must_keep_time_with_the_voice():
    edges = np.cumsum(np.random.default_rng(0).uniform((0.3, 1), (1.5, 5), (40, 2))).reshape(-1, 2)
    voice = voice_in([Span(*each) for each in edges], edges.max() + 1)
    verdicts = [
        cues_are_in_sync([Cue("", Span(*each)) for each in moved], voice)
        for moved in (edges + 0.3, edges + 3, edges * 1.1)
    ]
    assert verdicts == [True, False, False]


def test_whisper_must_bear_out_a_translation_into_english(tmp_path):
    def subtitles(*gains):
        lines = spoken(made_up_text(0, len(gains)), language="deu", in_vocabulary=False, letters=0)
        lines = [
            replace(line, whisper_scores=records.LineScores(gain, 9.0)) for line, gain in zip(lines, gains, strict=True)
        ]
        return selected(tmp_path, "a", lines, subtitle_language="eng").reasons

    assert subtitles(2.0, -0.5, 1.0) == (None, Reason.MISMATCH, None)
    assert set(subtitles(-1.0, -0.5, 0.6, -0.7, -0.9)) == {Reason.MISMATCH}


def test_only_speech_without_a_usable_caption_is_relabelled(tmp_path, recipe):
    selection = selected(tmp_path, "a", lines := spoken(made_up_text(0, 6)))
    selection = selection.dropping({1: Reason.MISMATCH, 2: Reason.AUTOMATIC_CAPTIONS, 4: Reason.UNWANTED_LANGUAGE})
    assert unlabelled_regions(selection, evidence_of(lines), recipe) == (Span(lines[0].cue.end, lines[3].cue.start),)


def test_sources_lose_their_worst_lines_or_go_whole(tmp_path, recipe):
    def recording(name, errors):
        lines = [
            spoken([text], start=9 * at, path_cost=PathCost(0.5, error, (error,), (0, 0)))[0]
            for at, (text, error) in enumerate(zip(made_up_text(name, 10), errors, strict=True))
        ]
        return measured(tmp_path, name, lines, channel=name[0])

    rising = np.linspace(1, 10, 10).tolist()
    errors = {
        "a1": [0.0] * 10,
        "a2": rising,
        "b": rising,
        "c": [500.0] * 4 + [0.0] * 6,
        "d": [0.0] * 10,
        "e": [0.0] * 10,
    }
    sources = {"worst_share": 0.1, "worst_shares": {"b": 0.5}, "max_error": 0.3, "drop": ["d"]}
    done = select(
        tmp_path, [recording(*each) for each in errors.items()], owsmith.FilterLines(recipe.changed(sources=sources))
    )
    assert {name: each.kept for name, each in done.items()} == {
        name: list(range(count)) for name, count in {"a1": 10, "a2": 8, "b": 5, "c": 0, "d": 0, "e": 10}.items()
    }
    assert [done[name].reasons[-1] for name in "bcd"] == [Reason.PROXY_ERROR, *[Reason.DROPPED_SOURCE] * 2]


def test_the_whisper_recipe_drops_a_track_with_a_sign_of_a_machine(tmp_path):
    signs = detect_machine_captions(texts := made_up_text(0, 10))
    recording = measured(tmp_path, "a", spoken(texts), signs=signs)
    verdicts = [set(judged(recording, owsmith.load_recipe(name)).reasons) for name in ("default", "whisper")]
    assert verdicts == [{None}, {Reason.MACHINE_CAPTIONS}]


def test_real_machine_tracks_are_told_from_peoples_by_their_text_alone(shared_data):
    for folder, is_machine in (("youtube-automatic", True), ("tears-of-steel", False), ("deadline", False)):
        files = [file for file in (shared_data / "captions" / folder).iterdir() if file.suffix in (".vtt", ".srt")]
        for file in files:
            captions = owsmith.read_captions(file)
            signs = detect_machine_captions([line.text for line in cues_to_lines(captions.cues)])
            assert (
                evidence_of(spoken(["a b"]), signs=signs, automatic=captions.automatic).captions.machine_made
                == is_machine
            ), file
        assert files


def test_a_copy_that_its_source_holds_out_is_the_one_that_stays(tmp_path, recipe):
    texts = made_up_text(0, 8)
    train, test = selected(tmp_path, "train", spoken(texts)), selected(tmp_path, "test", spoken(texts[:4]))
    test = replace(test, measured=replace(test.measured, recording=replace(test.measured.recording, split="test")))
    done = select(tmp_path, [train, test], owsmith.Deduplicate(recipe))
    assert (done["test"].kept, done["train"].kept, done["train"].duplicate_splits) == (
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        {"test": "test"},
    )


def test_whisper_tells_a_translation_from_another_sentence(shared_data, recipe):
    witness = Models(recipe.measure).whisper()
    hearing = witness.encode(load_audio(next(shared_data.glob("speech/commonvoice/**/*7716526.opus"))))
    texts = {"The headline is pure clickbait.": "eng", "Le titre.": "fra", "Let me carry that luggage.": "eng"}
    right, unknown, wrong = score_texts(witness, [Reading(hearing, text, "deu", to) for text, to in texts.items()])
    assert right.gain > 1 > 0 > wrong.gain and unknown is None
