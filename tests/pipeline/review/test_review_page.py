"""Drive `owsmith review` in headless Chromium, on the demo's corpus and on a made-up ledger."""

import json
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect
from reviews import HOSTILE, chromium, served, watched_page
from stand_ins import windows
from support import audit_of, made_up_text, rows, selected, spoken

import owsmith
from owsmith.pipeline.overrides.file import read_overrides

ARABIC = "في ليلة صافية ترى آلاف النجوم"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def press(page, key, saved):
    with page.expect_response("**/api/decisions"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_have_text(saved)


def open_line(page, address, text):
    page.goto("about:blank")  # or the last view's search box might take the text
    page.goto(f"{address}#lines")
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("search="))
    page.get_by_role("link", name=text).last.click()
    expect(page.locator(".line[aria-current]")).to_contain_text(text, ignore_case=True)
    return page.locator(".line[aria-current]")


def test_decisions_from_two_tabs_outlive_a_kill_and_a_rebuild_honours_them(browser, corpus, sample, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    ledger = rows(copy / "ledger/lines")
    wrong = next(line for line in ledger if "subscribe" in line["text"])
    spoken_text = wrong["heard_text"].capitalize() + "."
    with served(copy, "--media", sample) as (server, address):
        (page, events), (other_page, _) = watched_page(browser), watched_page(browser)
        other_line = open_line(other_page, address, "few thousand stars")
        expect(other_line.locator(".is-spoken")).to_be_visible()

        line = open_line(page, address, "remember to subscribe")
        expect(line).to_contain_text("dropped as mismatch (rule: not aligned)")
        page.wait_for_function("() => document.querySelector('audio').currentTime > 9.5")  # the corpus lacks this audio
        page.keyboard.press("c")
        line.get_by_role("textbox").fill(spoken_text)
        press(page, "Enter", "Saved: correct.")
        expect(line.locator(".decision")).to_contain_text(spoken_text)

        press(other_page, "d", "Saved: drop.")
        other_page.keyboard.press("j")
        press(other_page, "d", "Saved: drop.")
        press(other_page, "u", "Undone.")
        expect(other_page.locator(".decision")).to_have_count(1)

        page.goto(f"{address}#recordings?search=bicycle")
        page.get_by_role("link", name="bicycle", exact=True).first.click()
        expect(page.get_by_role("button", name="Drop recording")).to_be_visible()
        press(page, "R", "Saved: drop.")
        assert all(str(event).startswith((address, "data:")) for event in events)
        server.kill()
        server.wait()
        page.keyboard.press("d")
        expect(page.locator("#status")).to_contain_text("Not saved")

    assert [row.action for row in read_overrides(str(copy))] == ["correct", "drop", "drop", "clear", "drop"]
    owsmith.build(sample, copy, workers=2)
    after = rows(copy / "ledger/lines")
    assert {line["recording_id"] for line in after if line["reason"] == "override"} == {"stars", "bicycle"}
    assert [line["line"] for line in after if line["recording_id"] == "stars" and line["reason"]] == [0]
    (window,) = (row for row in windows(copy).values() if spoken_text in row["text"] and row["task"] == "asr")
    assert "corrected_in_review" in window["repairs"] and len(window["segments"]) > 1
    assert [word["text"] for word in window["words"]] == window["text"].split()
    assert not any("subscribe" in row["text"] or row["recording_id"] == "bicycle" for row in windows(copy).values())


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """Serve an audit with hostile text, Arabic and a finding, and yield its folder and its address."""
    folder = tmp_path_factory.mktemp("review [1] o'clock")
    recordings = [
        selected(folder, f"talk {size}", spoken(made_up_text(size, size)), channel="news") for size in (4, 70)
    ]
    recordings.append(selected(folder, "arabic", spoken([ARABIC], language="ara")))
    lines = [replace(line, text=HOSTILE) for line in spoken(made_up_text(0, 2), hypothesis=HOSTILE)]
    hostile = selected(folder, "hostile", lines, language_tagged="deu")
    recording = replace(hostile.measured.recording, id=HOSTILE, channel_id=HOSTILE, title=HOSTILE)
    report = audit_of(folder, [*recordings, replace(hostile, measured=replace(hostile.measured, recording=recording))])
    (folder / "report.json").write_text(json.dumps(report))
    with served(folder) as (_, address):
        yield folder, address


@pytest.mark.parametrize("width", [1280, 390])
def test_hostile_text_stays_text_from_a_finding_to_a_line_on_any_screen(browser, made_up, width):
    page, _ = watched_page(browser)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(made_up[1])
    for name, shown in (("Wrong language tags", "td"), (HOSTILE, ".words"), ("Channels", "td"), ("Lines", "td")):
        page.get_by_role("link", name=name, exact=True).first.click()
        expect(page.locator(shown).get_by_text(HOSTILE, exact=True).first).to_be_attached()
        assert page.evaluate("[document.images.length, document.scripts.length, window.attacked]") == [0, 1, None]
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_lines_are_filtered_paged_and_shown_in_their_own_direction(browser, made_up):
    page, _ = watched_page(browser)
    page.goto(f"{made_up[1]}#lines?channel=news")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tbody tr")).to_have_count(24)
    line = open_line(page, made_up[1], "النجوم")
    assert line.locator(".words").evaluate("words => [words.textContent, getComputedStyle(words).direction]") == [
        ARABIC,
        "rtl",
    ]
    expect(page.locator("#status")).to_contain_text("There is no sound")


def test_a_spot_check_hides_the_score_and_measures_the_error(browser, made_up):
    page, _ = watched_page(browser)
    page.goto(f"{made_up[1]}#spot-check")
    for count, key in enumerate("aaad"):
        expect(page.locator("thead")).to_contain_text(f"{count} checked")
        assert not re.search(r"score \d", page.locator("main").text_content())
        page.keyboard.press(key)
    expect(page.get_by_role("row", name="Wrong lines")).to_contain_text(
        re.compile(r"25\.00%\d\.\d\d% to \d\d\.\d\d%0\.\d\d%")
    )
