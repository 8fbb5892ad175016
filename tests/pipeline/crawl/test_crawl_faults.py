"""Test that a fault of the whole crawl costs no video for good, and that a crawl wastes no requests."""

import sqlite3
import tarfile
from collections import Counter
from contextlib import closing

import pytest
import youtube
import yt_dlp
from crawls import QUERY, address, crawl, fetched, outcomes
from support import TESTS
from youtube import Video, YouTube, video_id

from owsmith import UserError
from owsmith.pipeline.crawl.refusals import MAX_CHANNEL_REFUSALS
from owsmith.pipeline.ingest.media_recording import add_sidecar_provenance
from owsmith.schemas.recording import Recording


def searched(monkeypatch, count, **fields):
    """Install a site at which the query finds some videos that are all alike."""
    videos = [Video(f"v{number}", "c", **fields) for number in range(count)]
    return YouTube(videos, {QUERY: [video.name for video in videos]}).install(monkeypatch.setattr)


def mend(site):
    site.faults.clear()
    site.videos = {name: Video(video.name, video.channel) for name, video in site.videos.items()}


def test_a_video_takes_four_requests_with_the_documented_install(site, tmp_path):
    assert any(runtime.info for runtime in yt_dlp.YoutubeDL()._js_runtimes.values()), "the crawl extra has Deno"
    crawl(address("stars"), tmp_path)
    assert [kind for _, kind, _, _ in site.requests] == ["watch", "player", "captions", "media"]


def test_captions_that_need_a_token_or_come_empty_are_asked_for_again(monkeypatch, tmp_path):
    videos = [Video("gated", "c", needs_token=True), Video("empty", "c")]
    site = YouTube(videos, faults={("captions", "empty"): ["empty"] * 9}).install(monkeypatch.setattr)
    crawl("@c", tmp_path)
    assert outcomes(tmp_path) == {"gated": "retry damaged_answer", "empty": "retry failed"}
    mend(site)
    crawl([], tmp_path)
    assert fetched(tmp_path) == {"gated", "empty"}


@pytest.mark.parametrize(
    "fields", [{"license": None}, {"uploaded": (), "recognised": ()}, {"unplayable": "Video unavailable"}]
)
def test_a_changed_page_stops_the_crawl_and_refuses_nothing(monkeypatch, tmp_path, fields):
    site = searched(monkeypatch, 36, **fields)
    with pytest.raises(UserError, match="search results in a row"):
        crawl(QUERY, tmp_path, depth=0)
    assert Counter(outcomes(tmp_path).values()) == {"retry damaged_answer": 32, "pending": 4}
    mend(site)
    assert len(crawl([], tmp_path, dry_run=True).planned) == 36


def test_a_few_doubtful_search_results_are_checked_by_each_run_until_another_passes(monkeypatch, tmp_path):
    site = searched(monkeypatch, 3, license=None)
    crawl(QUERY, tmp_path, depth=0)
    site.videos[video_id("v2")].license = youtube.CC_BY
    crawl([], tmp_path)
    assert outcomes(tmp_path) == {"v0": "refused unlicensed", "v1": "refused unlicensed", "v2": "done"}
    site.requests.clear()
    crawl([], tmp_path, refresh=True)
    assert not site.asked("watch")


def test_a_refresh_checks_what_a_released_crawl_refused_without_proof(monkeypatch, tmp_path):
    with tarfile.open(TESTS / "released/corpus.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (path,) = tmp_path.glob("**/.owsmith-crawl/state.sqlite")
    with closing(sqlite3.connect(path)) as state:
        rows = [(video_id(f"v{n}"), reason) for n, reason in enumerate(("private", "unlicensed", "no_captions"))]
        state.executemany("INSERT INTO videos (id, reach, outcome, reason) VALUES (?, 0, 'refused', ?)", rows)
        state.commit()
    site, raw = searched(monkeypatch, 3), path.parents[1]
    assert len(crawl([], raw, refresh=True, dry_run=True).planned) == 2
    with closing(sqlite3.connect(path)) as state:
        assert state.execute("PRAGMA user_version").fetchone() == (1,)
    site.requests.clear()
    crawl([], raw)
    assert not site.requests
    crawl([], raw, refresh=True)
    assert [outcomes(raw)[name] for name in ("v0", "v1", "v2")] == ["refused private", "done", "done"]


def test_one_video_whose_captions_are_refused_does_not_pause_the_crawl(site, tmp_path):
    site.faults = {("captions", "bread"): [429] * 99}
    crawl(QUERY, tmp_path, depth=0)
    assert (outcomes(tmp_path)["bread"], fetched(tmp_path)) == ("retry rate_limited", {"tides", "bicycle"})
    with closing(sqlite3.connect(tmp_path / ".owsmith-crawl/state.sqlite")) as state:
        assert not state.execute("SELECT * FROM facts WHERE name = 'paused_until'").fetchall()
        (detail,) = state.execute("SELECT detail FROM videos WHERE reason = 'rate_limited'").fetchone()
    assert "HTTP 429 for its captions" in detail and "impersonat" in detail


def test_captions_that_are_refused_for_every_video_are_a_rate_limit(monkeypatch, tmp_path):
    site = searched(monkeypatch, 16)
    site.faults = {("captions", video.name): [429] * 99 for video in site.videos.values()}
    with pytest.raises(UserError, match=r"pauses in a row.*captions"):
        crawl(QUERY, tmp_path, depth=0, workers=1)
    assert len(set(site.asked("captions"))) <= 11 and not any("refused" in it for it in outcomes(tmp_path).values())


def test_a_followed_channel_that_yields_nothing_is_given_up_until_a_refresh(monkeypatch, tmp_path):
    monkeypatch.setattr(youtube, "PAGE_SIZE", 100)
    unlicensed = [Video(f"v{number}", "c", license=None) for number in range(80)]
    site = YouTube([Video("hit", "c"), *unlicensed, Video("last", "c")], {QUERY: ["hit"]}).install(monkeypatch.setattr)
    summary = crawl(QUERY, tmp_path)
    assert MAX_CHANNEL_REFUSALS < len(site.asked("watch")) < MAX_CHANNEL_REFUSALS + 17
    assert summary.videos["refused", "channel_given_up"] == 82 - len(site.asked("watch"))
    crawl(address("v79"), tmp_path)
    assert outcomes(tmp_path)["v79"] == "refused unlicensed"
    crawl([], tmp_path, refresh=True)
    assert fetched(tmp_path) == {"hit", "last"}


def test_a_broken_listing_keeps_its_earlier_pages_and_is_read_again(monkeypatch, tmp_path):
    site = searched(monkeypatch, 5)
    site.faults = {("more", "channel/c/3"): ["cut"] * 99}
    summary = crawl("@c", tmp_path)
    assert (fetched(tmp_path), len(summary.failed_listings)) == ({"v0", "v1", "v2"}, 1)
    mend(site)
    assert not crawl([], tmp_path).failed_listings and len(fetched(tmp_path)) == 5


def test_a_search_can_take_videos_with_automatic_captions_or_none(monkeypatch, tmp_path):
    videos = [Video("mute", "c", uploaded=(), recognised=()), Video("automatic", "c", uploaded=())]
    site = YouTube(videos, {QUERY: ["mute", "automatic"]}).install(monkeypatch.setattr)
    crawl(QUERY, tmp_path, depth=0, captions="automatic")
    assert [query["params"] for _, kind, _, query in site.requests if kind == "search"] == ["EgQQATAB"]
    assert outcomes(tmp_path) == {"mute": "refused no_captions", "automatic": "done"}
    crawl(QUERY, tmp_path, depth=0, captions="any")
    assert fetched(tmp_path) == {"mute", "automatic"}


@pytest.mark.parametrize(("day", "expected"), [("2025-07-31", "CC-BY-3.0"), ("2025-08-01", "CC-BY-4.0")])
def test_the_upload_date_gives_the_version_of_the_licence(monkeypatch, tmp_path, day, expected):
    searched(monkeypatch, 1, uploaded_on=day)
    crawl(QUERY, tmp_path, depth=0)
    sidecars = [str(path) for path in tmp_path.glob("*/*/*.info.json")]
    assert add_sidecar_provenance(Recording("v", "", ""), sidecars)[0].license == expected
