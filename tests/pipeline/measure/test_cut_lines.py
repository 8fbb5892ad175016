"""Test where aligned lines are cut."""

from dataclasses import replace

import numpy as np
import pytest
from support import spoken

from owsmith.models.vad.speech_regions import VAD_FRAME_SECONDS, VadResult
from owsmith.pipeline.measure.cut_lines import cut_at_pauses, cut_partly_wrong
from owsmith.pipeline.text.split_lines import CaptionLine
from owsmith.schemas.evidence import Line, LineAlignment, PathCost, Word
from owsmith.schemas.recording import Span

pytestmark = pytest.mark.model_free

TIMES = np.arange(0, 6, VAD_FRAME_SECONDS)
VAD = VadResult(np.where((TIMES > 1.1) & (TIMES < 1.9), 0.0, 1.0), 0 * TIMES)
CAPTION = CaptionLine("raw", "So now, “I will", "", Span(10, 16))
WORDS = Word("so", 0, 0.4), Word("now", 0.5, 1), Word("i", 2, 2.2), Word("will", 2.3, 3)
HALVES = [("raw", "So now,", (10, 13)), ("", "“I will", (13, 16))]


def cut(next_start, words=WORDS, **figures):
    after = CaptionLine("go", "go", "go", None)
    lines = [
        Line("raw", CAPTION.text, alignment=LineAlignment(Span(0, 3), words, **figures)),
        Line("go", "go", alignment=LineAlignment(Span(3, 5), (Word("go", next_start, 5),))),
    ]
    return [(piece.raw, piece.text, piece.cue) for piece in cut_at_pauses([CAPTION, after], lines, VAD)][:-1]


def test_only_a_line_that_runs_into_other_speech_is_cut_at_its_own_pause():
    assert cut(next_start=3.05) == cut(next_start=4, clean_end=False) == HALVES
    assert cut(next_start=4) == [("raw", CAPTION.text, CAPTION.cue)]


def test_a_line_without_a_pause_stays_whole():
    hurried = tuple(Word(word.text, 2 + at / 4, 2.2 + at / 4) for at, word in enumerate(WORDS))
    assert len(cut(next_start=3.05, words=hurried)) == 1


@pytest.mark.parametrize(
    ("text", "cost", "pieces"),
    [
        ("The first sentence is right enough. The second of them is not right.", PathCost(1.2, 60), 2),
        ("The first sentence is right enough. The second of them is right too.", PathCost(0.6, 10), 1),
        ("Yes. And then a sentence with one wrong word in it.", PathCost(1.2, 60), 1),
        ("这是一个完全正确的句子。这是一个有错误的句子。", PathCost(1.2, 60), 2),
        (" ".join(["one long sentence"] * 7), PathCost(1.2, 60), 1),
        (" ".join(["one long sentence"] * 7), PathCost(2.8, 60), 2),
    ],
)
def test_a_disputed_line_is_cut_between_sentences_or_if_much_of_it_is_wrong(text, cost, pieces):
    (line,) = spoken([text], is_universal=True, path_cost=cost)
    assert len(list(cut_partly_wrong([CaptionLine(text, text, text, None)], [line]))) == pieces


def test_nothing_is_cut_in_a_track_that_does_not_match_its_audio():
    text = "The first sentence is quite wrong. The second of them is wrong too."
    lines = spoken([text] * 5, is_universal=True, path_cost=PathCost(5, 60))
    captions = [CaptionLine(text, text, text, None)] * 5
    assert list(cut_partly_wrong(captions, [*lines[:4], replace(lines[4], alignment=None)])) == captions
