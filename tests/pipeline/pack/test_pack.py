import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import evidence_of, made_up_text, spoken

from owsmith import Reason, load_recipe
from owsmith.pipeline.export import sharding
from owsmith.pipeline.export.accounting import account
from owsmith.pipeline.export.cut import CutWindows
from owsmith.pipeline.export.plan import PlannedWindow, StoredClip
from owsmith.pipeline.pack.windows import pack
from owsmith.pipeline.runtime.shuffle import sum_counts
from owsmith.schemas.evidence import Line, LineAlignment, Word
from owsmith.schemas.recording import Span
from owsmith.schemas.selection import Selection
from owsmith.schemas.window_ids import window_id

pytestmark = pytest.mark.model_free

DEFAULT, PUBLISHED = load_recipe().pack, load_recipe("owsm-v4").pack


def groups(lines, reasons=None, settings=DEFAULT, **fields):
    packing = pack(evidence_of(lines, **fields), reasons or [None] * len(lines), settings)
    return [window.lines for window in packing.windows]


def random_recording(rng):
    lines, reasons, stray, at = [], [], [], 0.0
    for number in range(rng.randint(1, 40)):
        edges = {"clean_start": rng.random() > 0.1, "clean_end": rng.random() > 0.1}
        text = made_up_text(number, 1, words=rng.choice([2, 5, 12, 30, 120]))
        lines += spoken(text, start=at, language=rng.choice(["eng"] * 9 + ["deu"]), **edges)
        reasons.append(rng.choice([None] * 6 + [Reason.MISMATCH]))
        at = lines[-1].alignment.span.end + rng.choice([0, 0.3, 4, 40])
        if rng.random() < 0.1:
            stray.append(Span(at, at := at + 2))
    return evidence_of(lines, uncovered=tuple(stray), duration=at + 1.2345), reasons


@given(st.integers(0, 10**6))
def test_a_window_holds_only_kept_lines_and_every_second_is_counted_once(seed):
    evidence, reasons = random_recording(random.Random(seed))
    windows, unpacked = pack(evidence, reasons, DEFAULT)
    packed = [index for window in windows for index in window.lines]
    assert sorted([*packed, *unpacked]) == [index for index, reason in enumerate(reasons) if reason is None]
    for window in windows:
        lines = [evidence.lines[index] for index in window.lines]
        assert 1 <= round(window.span.end - window.span.start, 3) <= 30
        assert window.lines == list(range(window.lines[0], window.lines[-1] + 1))
        assert len({line.language for line in lines}) == 1
        assert lines[0].alignment.clean_start and lines[-1].alignment.clean_end
        assert not any(window.span.start < sum(span) / 2 < window.span.end for span in evidence.captions.uncovered)
    for before, window in pairwise(windows):
        assert before.span.end <= window.span.start
        assert not window.follows or before.lines[-1] + 1 == window.lines[0]

    spent = account(Selection(None, tuple(reasons)).dropping(unpacked), evidence, [each.span for each in windows])
    assert spent.total() == pytest.approx(1000 * evidence.duration, abs=0.51)
    assert spent["kept"] == pytest.approx(1000 * sum(end - start for _, (start, end), _ in windows), abs=0.01)


def test_one_bad_line_costs_a_whole_window_only_when_packing_comes_first():
    lines, reasons = spoken(made_up_text(0, 5)), [None, None, Reason.MISMATCH, None, None]
    assert groups(lines, reasons) == [[0, 1], [3, 4]]
    assert groups(lines, reasons, PUBLISHED) == []


@pytest.mark.parametrize("pause_after", [3, 7])
def test_the_cut_falls_in_the_pause(pause_after):
    lines = []
    for number in range(12):
        span = Span(3.0 * number, 3.0 * number + 3)
        word = Word("word", span.start, span.end - 0.5 * (number == pause_after))
        lines.append(Line("word", "word", alignment=LineAlignment(span, (word,))))
    assert [window[-1] for window in groups(lines)] == [pause_after, 11]


def test_an_unspoken_line_closes_a_window_unless_the_pause_is_too_short_to_hold_it():
    unspoken, reasons = Line("", "words that nobody here has said aloud"), [None, Reason.NOT_SPOKEN, None]
    (first,) = spoken(made_up_text(0, 1))
    for pause, expected in ((0.3, [[0, 2]]), (3.0, [[0], [2]])):
        (second,) = spoken(made_up_text(1, 1), start=first.alignment.span.end + pause)
        assert groups([first, unspoken, second], reasons) == expected


@given(st.lists(st.lists(st.integers(100, 900), min_size=1, max_size=60), min_size=1, max_size=30))
def test_shards_are_even_whatever_the_recordings_sizes(recordings):
    buckets = {}
    for number, sizes in enumerate(recordings):
        windows = tuple(PlannedWindow("", "train", "eng", 1, 0, StoredClip("", 0, size)) for size in sizes)
        for key, part in sharding.key_by_bucket(CutWindows(str(number), windows)):
            buckets.setdefault(key, []).append(part)
    sizes = {("train", "eng"): sum_counts(sharding.bucket_size(*bucket)[1] for bucket in buckets.items())}
    shards = Counter()
    for bucket in buckets.items():
        for (_, _, number), part in sharding.assign_shards(bucket, sizes, 10_000):
            shards[number] += sum(window.bytes for window in part.windows)
    total = sum(map(sum, recordings))
    assert (shards.total(), sorted(shards)) == (total, list(range(-(-total // 10_000))))
    assert all(abs(size - total / len(shards)) <= 901 for size in shards.values())


def test_window_ids_are_safe_and_distinct():
    names = ["abc-1", "a/b", "a b", "../../etc/x.y", "日本", "中国", "x" * 300, "y" + "x" * 300]
    ids = {window_id(name, Span(1.5, 3)) for name in names}
    assert len(ids) == len(names)
    assert "abc-1_000001500_000003000" in ids
    assert all(len(each) < 100 and each.replace("_", "").replace("-", "").isalnum() and each.isascii() for each in ids)
