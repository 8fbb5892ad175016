"""Test `--hours` with its caps, and filters of the user's own, in builds with stand-in models."""

import shutil
from collections import Counter

import pytest
from stand_ins import Talk, stand_ins, windows
from support import rows

import owsmith

TALKS = {"anna/1": Talk(1, 12), "anna/2": Talk(2, 12), "boris/1": Talk(3, 8), "carla/1": Talk(4, 4)}
WINDOW_SECONDS = 7.8
WORD = TALKS["boris/1"].text[0].split()[2]


@pytest.fixture(scope="module")
def built(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("selecting")
    for name, talk in TALKS.items():
        talk.save(folder / f"raw/{name}.wav")
    with stand_ins():
        owsmith.build(folder / "raw", folder / "corpus", recipe=recipe.changed(splits={"dev": 0, "test": 0}))
    return folder


@pytest.fixture
def folders(built, tmp_path, measured):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path / "raw", tmp_path / "corpus"


def rules(corpus, reason):
    return Counter(line["rule"] for line in rows(corpus / "ledger/lines") if line["reason"] == reason)


@pytest.mark.parametrize("is_carried", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_best_hours_are_whole_windows_within_every_limit(folders, run, is_carried):
    raw, corpus = folders
    before = windows(corpus)
    if is_carried:
        shutil.rmtree(raw)
    limits = "--hours", 60 / 3600, "--max-channel-hours", 32 / 3600
    assert run("build", raw, "--out", corpus, *limits)[0] == 0
    kept, seconds = windows(corpus), Counter()
    assert all(before[name] == window for name, window in kept.items())
    for window in kept.values():
        seconds[window["channel_id"]] += window["duration"]
    assert 60 - WINDOW_SECONDS < seconds.total() <= 60 and max(seconds.values()) <= 32
    assert rules(corpus, "over_hours").keys() == {"hours", "max_channel_hours"}
    for channel in seconds:
        errors = {name: window["label_error"] for name, window in before.items() if window["channel_id"] == channel}
        worst_kept = max(error for name, error in errors.items() if name in kept)
        assert all(worst_kept <= 1.03 * error for name, error in errors.items() if name not in kept)
    assert owsmith.build(raw, corpus).windows == len(kept)  # the limits are remembered, and take nothing more


def test_a_language_is_capped_and_a_limit_can_be_lifted(folders):
    raw, corpus = folders
    before = windows(corpus)
    manifest = owsmith.build(raw, corpus, max_language_hours=20 / 3600)
    assert 20 - WINDOW_SECONDS < manifest.seconds["kept"] <= 20 and rules(corpus, "over_hours").keys() == {
        "max_language_hours"
    }
    owsmith.build(raw, corpus, max_language_hours="all")
    assert windows(corpus) == before


@pytest.mark.parametrize("hours", ["0", "-1", "nan", "1,000", "ten"])
def test_hours_that_are_no_positive_number_are_refused(folders, run, hours):
    assert "a number of hours above 0" in run("build", folders[0], "--out", folders[1], "--hours", hours)[0]


@pytest.mark.parametrize("is_carried", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_filter_drops_lines_for_its_own_reason_and_must_be_given_again(folders, tmp_path, run, measured, is_carried):
    raw, corpus = folders
    if is_carried:
        shutil.rmtree(raw)
    (tmp_path / "rules.py").write_text(
        f"import re\nWORD = re.compile({WORD!r})\n"
        "def banned(line):\n    return 'banned word' if WORD.search(line.text) else None\n"
        "def late(line):\n    return 'late' if line.channel_id == 'anna' and line.start > 40 else None\n"
    )
    options = [part for name in ("banned", "late") for part in ("--filter", f"{tmp_path}/rules.py:{name}")]
    assert run("build", raw, "--out", corpus, *options)[0] == 0 and not measured
    assert rules(corpus, "custom_filter").keys() >= {"banned word", "late"}
    kept = windows(corpus).values()
    assert kept and not any(WORD in it["text"] or (it["channel_id"] == "anna" and it["start"] > 40) for it in kept)
    assert "names banned, late" in run("build", raw, "--out", corpus)[0]
    assert run("build", raw, "--out", corpus, "--filter", "none")[0] == 0
    assert bool(rules(corpus, "custom_filter")) == is_carried


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda line: line.colour, "failed on .*AttributeError"),
        (lambda line: line.score > 0.5, "returned True"),
        ("gone.py:f", "gone.py could not be run"),
        ("rules.py", "names no function"),
    ],
)
def test_a_broken_filter_stops_the_build_and_leaves_the_corpus(folders, function, message):
    raw, corpus = folders
    before = owsmith.read_manifest(corpus)
    with pytest.raises(owsmith.UserError, match=message):
        owsmith.build(raw, corpus, filters=[function])
    assert owsmith.read_manifest(corpus) == before and not owsmith.verify(corpus)
