"""The audit's page in headless Chromium."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from reviews import HOSTILE, chromium, watched_page
from support import audit_of, made_up_text, selected, spoken

from owsmith.io.audio import encode
from owsmith.pipeline.audit.render import render_page


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The page, and all that the browser logged or asked for."""
    folder = tmp_path_factory.mktemp("page")
    recordings = [selected(folder, f"talk {size}", spoken(made_up_text(size, size))) for size in (3, 100, 20)]
    lines = [
        replace(line, text=HOSTILE, utterance=HOSTILE)
        for line in spoken(made_up_text(0, 6), char_error=0.1, hypothesis=HOSTILE)
    ]
    hostile = selected(folder, "hostile", lines, language_tagged=HOSTILE)
    recording = replace(hostile.measured.recording, id=HOSTILE, channel_id=HOSTILE, license=HOSTILE)
    report = audit_of(folder, [*recordings, replace(hostile, measured=replace(hostile.measured, recording=recording))])
    report |= {
        "input": [HOSTILE],
        "recipe": HOSTILE,
        "owsmith_version": "0",
        "differing_settings": {"relabel.model": ["", HOSTILE]},
    }
    sound = encode((3000 * np.sin(np.arange(32_000) / 5)).astype(np.int16), "mp3")
    (path := folder / "report.html").write_text(
        render_page(report | {"against": report}, dict.fromkeys(range(9), sound))
    )
    with chromium() as browser:
        page, events = watched_page(browser)
        page.goto(path.as_uri())
        yield page, events


def test_audio_plays(opened):
    player = opened[0].locator("audio").first
    player.click(position={"x": 24, "y": 19})
    played = (
        "audio => new Promise(done => (audio.ontimeupdate = () => audio.currentTime > 0.2 && done(audio.duration)))"
    )
    assert player.evaluate(played, timeout=10_000) == pytest.approx(2, abs=0.2)


def test_tables_sort_by_number_and_by_name(opened):
    table = opened[0].locator("#sources table").first

    def order(header):
        table.get_by_role("button", name=header, exact=False).first.click()
        return [name for name in table.locator("tbody td:first-child").all_text_contents() if name != HOSTILE]

    assert order("Kept") == order("Source")[::-1] == ["talk 100", "talk 20", "talk 3"]
    assert order("Kept") != order("Kept") == ["talk 3", "talk 20", "talk 100"]


def test_hostile_text_stays_text(opened):
    page = opened[0]
    assert HOSTILE in page.locator(".clip dd").all_text_contents()
    assert HOSTILE in page.locator("h1").text_content()
    assert (page.locator("img").count(), page.locator("script").count(), page.evaluate("window.attacked")) == (
        0,
        1,
        None,
    )


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_fits_its_screen_and_asks_for_nothing(opened, width):
    page, events = opened
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => (each.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [event for event in events if not str(event).startswith("data:")] == [page.url]


def test_a_phone_and_a_keyboard_reach_everything(opened):
    page = opened[0]
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#sources .scroll").first).to_have_class("scroll is-wide")
    assert all(player.get_attribute("aria-label") for player in page.locator("audio").all())
    timeline = page.locator(".timeline").first
    timeline.focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(timeline.locator("output")).to_contain_text("kept")
