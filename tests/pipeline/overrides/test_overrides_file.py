"""Test how decisions are stored, and which lines they apply to."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from owsmith import UserError
from owsmith.pipeline.overrides.file import change_overrides, read_overrides
from owsmith.schemas.overrides import Action, Override, Overrides, line_places
from owsmith.schemas.recording import Span

pytestmark = pytest.mark.model_free

FRENCH = "Ça, c'est déjà très différent"
PIECES = ["=", "'", "-", "@", "+", '"', ",", ";", " ", "\t", "\n", "cmd", "ž", "مرحبا", "字"]
TEXT = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join)


@given(TEXT, TEXT)
def test_any_text_comes_back_as_it_was_and_none_is_a_formula(tmp_path_factory, name, text):
    folder, row = tmp_path_factory.mktemp("decisions"), Override(Action.KEEP, name, start=0.0, end=1.25, text=text)
    change_overrides(str(folder), lambda _: [row])
    assert read_overrides(str(folder)) == [row]
    with open(folder / "overrides.csv", encoding="utf-8-sig", newline="") as file:
        assert not any(cell.startswith(("=", "+", "-", "@", "\t")) for cells in csv.reader(file) for cell in cells)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (f"Action;Recording ID;Start;End;Corrected text\r\nCorrect;talk;1,5;3;{FRENCH}\r\n;;;;\r\n", "cp1252"),
        (f"\nend\tstart\taction\trecording_id\tcorrected_text\n0:03\t1.5\tcorrect\ttalk\t{FRENCH}", "utf-16"),
    ],
)  # fmt: skip
def test_a_file_is_read_as_a_spreadsheet_saves_it(tmp_path, content, encoding):
    (tmp_path / "overrides.csv").write_bytes(content.encode(encoding))
    expected = Override(Action.CORRECT, "talk", start=1.5, end=3, corrected_text=FRENCH)
    assert read_overrides(str(tmp_path)) == [expected]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("action,recording\ndrop,talk", "no others than recording_id"),
        ("action,recording_id\ndelete,talk", "none of keep"),
        ("action,recording_id,text\ndrop,talk,Well, no", "line 2, it has more cells"),
        ("action,recording_id\nkeep,talk", "only a line"),
        ("action,recording_id,start\ndrop,talk,3", "a later end"),
        ("action,recording_id,text\ncorrect,talk,Hello", "corrected_text needs words"),
        ("action,channel_id,text\ndrop,news,Hello", "no recording_id"),
    ],
)
def test_a_mistake_is_named_and_the_file_is_left_alone(tmp_path, content, message):
    (tmp_path / "overrides.csv").write_text(content)
    with pytest.raises(UserError, match=message):
        change_overrides(str(tmp_path), lambda _: [Override(Action.DROP, "other")])
    assert (tmp_path / "overrides.csv").read_text() == content


def test_writers_at_once_lose_nothing(tmp_path):
    def add(number):
        change_overrides(str(tmp_path), lambda rows: [*rows, Override(Action.DROP, str(number))])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(20)))
    assert {row.recording_id for row in read_overrides(str(tmp_path))} == set(map(str, range(20)))


@pytest.mark.parametrize(
    ("text", "place", "is_kept", "is_dropped"),
    [
        ("One two three four.", Span(10.2, 13.9), True, True),
        ("three four", Span(12, 14), True, True),
        ("One two three four. Five six.", Span(10, 17), False, True),
        ("Other captions now.", Span(10, 14), False, True),
        ("One two three four.", Span(13.8, 18), False, False),
    ],
    ids=["retimed", "cut in two", "joined to the next", "reworded", "said again"],
)
def test_a_decision_follows_its_line_when_that_is_measured_again(text, place, is_kept, is_dropped):
    for action, applies in ((Action.KEEP, is_kept), (Action.DROP, is_dropped)):
        overrides = Overrides([Override(action, "talk", start=10, end=14, text="One two three four.")])
        assert bool(overrides.on_line("talk", text, place, is_aligned=True)) == applies


def test_the_last_decision_counts_and_each_level_is_cleared_by_itself():
    line = {"recording_id": "talk", "start": 1, "end": 2}
    rows = [Override(Action.DROP, **line), Override(Action.KEEP, **line), Override(Action.DROP, "talk")]
    overrides = Overrides([*rows, Override(Action.DROP, channel_id="news"), Override(Action.CLEAR, "talk")])
    assert overrides.on_line("talk", "", Span(1, 2), True) == rows[1]
    assert (overrides.dropped_recordings, overrides.dropped_channels) == (set(), {"news"})
    assert not Overrides([*rows, Override(Action.CLEAR, **line)]).on_line("talk", "", Span(1, 2), True)


def test_an_unaligned_line_has_the_time_between_its_neighbours():
    assert line_places([None, Span(2, 3), None, None, Span(5, 6), None], 9) == [
        (0, 2), (2, 3), (3, 5), (3, 5), (5, 6), (6, 9)
    ]  # fmt: skip
