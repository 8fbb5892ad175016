"""Crawls through yt-dlp's real extractor, against the YouTube of youtube.py. Connections are forbidden."""

import json
import sqlite3
from contextlib import closing
from itertools import pairwise

import pytest
import youtube
from crawls import NO_DELAYS, QUERY, address, contents, crawl, fetched, outcomes, run_cli
from support import ledger, rows
from youtube import Video, YouTube, busy_site, channel_id, playlist_id, video_id

import owsmith
from owsmith import UserError
from owsmith.pipeline.crawl.rate_limit import MAX_CONSECUTIVE_PAUSES


def with_faults(site):
    site.faults = {
        ("watch", "bread"): [429],
        ("captions", "tides"): [429, "cut"],
        ("player", "bicycle"): ["bot"],
        ("media", "bread"): ["cut"],
        ("media", "stars"): ["short", 403],
        ("watch", "again"): ["cut"],
        ("next", "again"): ["cut"] * 4,
        ("more", "channel/kitchen/3"): ["cut"] * 4,
    }
    return site


@pytest.fixture(scope="module")
def crawled(tmp_path_factory):
    raw = tmp_path_factory.mktemp("crawl") / "raw"
    with pytest.MonkeyPatch.context() as patch:
        site = with_faults(busy_site()).install(patch.setattr)
        crawl(QUERY, raw, yt_dlp_options=("--retry-sleep", "0"))
    return raw, site


def test_each_video_gets_its_outcome_through_every_kind_of_trouble(crawled):
    raw, site = crawled
    assert not any(site.faults[key] for key in site.faults if key != ("next", "again"))
    assert outcomes(raw) == dict.fromkeys(("bread", "tides", "bicycle", "stars", "again"), "done") | {
        "beans": "refused unlicensed",
        "dubbed": "refused no_original_audio",
        "mute": "refused no_captions",
        "private": "refused private",
        "removed": "refused removed",
        "abroad": "refused blocked_here",
        "adults": "refused age_restricted",
        "live": "retry live",
        "upcoming": "retry live",
    }
    for name in fetched(raw):
        assert next(raw.glob(f"*/{video_id(name)}/*.webm")).read_bytes() == site.videos[video_id(name)].audio


def test_only_original_audio_and_captions_of_licensed_videos_are_asked_for(crawled):
    raw, site = crawled
    asked = {
        kind: [(name, query) for _, item, name, query in site.requests if item == kind]
        for kind in ("media", "captions", "search")
    }
    assert {name for name, _ in asked["media"] + asked["captions"]} == fetched(raw)
    assert {(query["itag"], query["drc"], query["track"]) for _, query in asked["media"]} == {
        ("249", "0", "None"), ("249", "0", "en-US"),
    }  # fmt: skip
    assert not any("tlang" in query for _, query in asked["captions"])
    assert {file.name.replace("_", "") for file in raw.glob("*/*/*.json3")} == {
        "bread.en.json3", "bread.de.json3", "tides.en-orig.json3", "bicycle.en-orig.json3", "bicycle.fr.json3",
        "stars.en.json3", "again.en.json3",
    }  # fmt: skip
    assert [query["params"] for _, query in asked["search"]] == ["EgYQASgBMAE="]
    assert site.asked("player").count("adults") == 1  # no second client is tried against the age check


@pytest.mark.slow
def test_a_crawl_builds_into_a_corpus_with_its_credit(crawled, tmp_path):
    owsmith.build(crawled[0], tmp_path)
    recordings = ledger(tmp_path)
    assert {name.rstrip("_"): (row["reason"], row["label_source"]) for name, row in recordings.items()} == {
        "bread": (None, "uploaded"),
        "stars": (None, "uploaded"),
        "tides": (None, "automatic"),
        "bicycle": (None, "automatic"),
        "again": ("duplicate", "uploaded"),
    }
    assert {(row["license"], row["source_url"]) for row in rows(tmp_path / "data") if "stars" in row["id"]} == {
        ("CC-BY-3.0", f"https://www.youtube.com/watch?v={video_id('stars')}")
    }
    assert list(owsmith.read_manifest(tmp_path).translated["eng"]) == ["deu"]
    evidence = json.loads(next(crawled[0].glob("*/stars*/*.info.json")).read_text())
    assert (evidence["license"], evidence["channel"]) == (youtube.CC_BY, "=The sea channel")
    credit = next(line for line in (tmp_path / "attribution.csv").read_text().splitlines() if "stars" in line)
    assert '"Title of stars","\'=The sea channel"' in credit and evidence["license_checked"] in credit


def test_a_second_run_asks_only_about_what_may_have_changed(site, tmp_path):
    crawl(QUERY, tmp_path)
    site.requests.clear()
    site.videos[video_id("live")].live = False
    site.videos[video_id("new")] = Video("new", "sea")
    crawl(QUERY, tmp_path)
    assert {name for _, _, name, _ in site.requests} == {"live", "upcoming"}
    site.videos[video_id("abroad")].unplayable = ""
    crawl([], tmp_path, refresh=True)
    assert site.asked("media") == ["live", "abroad", "new"]


@pytest.mark.parametrize("fault", [429, 503, 403, "cut"])
def test_a_licence_that_did_not_arrive_is_asked_for_again_and_never_assumed(site, tmp_path, fault):
    site.faults = {(kind, name): [fault] * 99 for kind in ("watch", "next") for name in ("stars", "beans")}
    crawl([address("stars"), address("beans")], tmp_path)
    assert {outcome.split()[0] for outcome in outcomes(tmp_path).values()} == {"retry"}
    assert not site.asked("media") and not site.asked("captions")
    site.faults.clear()
    crawl([], tmp_path)
    assert outcomes(tmp_path) == {"stars": "done", "beans": "refused unlicensed"}


@pytest.mark.parametrize("states_size", [True, False])
def test_half_a_download_is_never_taken_for_all(monkeypatch, tmp_path, states_size):
    site = YouTube([Video("stars", "sea", states_size=states_size)], faults={("media", "stars"): ["short"] * 3})
    site.install(monkeypatch.setattr)
    summary = crawl(address("stars"), tmp_path)
    assert (outcomes(tmp_path), contents(tmp_path), summary.seconds) == ({"stars": "retry damaged_answer"}, {}, {})
    assert crawl([], tmp_path).seconds == {"eng": 19}


def test_a_dropped_download_goes_on_from_where_it_was(crawled):
    ranges = [query["range"] for _, kind, name, query in crawled[1].requests if (kind, name) == ("media", "bread")]
    assert len(ranges) == 2 and not ranges[1].startswith("bytes=0-")


@pytest.mark.parametrize("ending", [".", ", try again later."])
def test_a_block_that_is_worded_like_a_removal_refuses_nothing(monkeypatch, tmp_path, ending):
    message = f"Video unavailable. This content isn't available{ending}"
    YouTube([Video("stars", "sea", unplayable=message)]).install(monkeypatch.setattr)
    assert crawl(address("stars"), tmp_path).videos == {("retry", "rate_limited"): 1}


def test_other_licences_are_refused(monkeypatch, tmp_path):
    texts = ["Standard YouTube License", "Creative Commons Attribution-NonCommercial license", "Licensed to YouTube by"]
    YouTube([Video(f"v{n}", "c", license=text) for n, text in enumerate(texts)]).install(monkeypatch.setattr)
    assert crawl("@c", tmp_path).videos == {("refused", "unlicensed"): 3}


@pytest.mark.parametrize(
    ("seed", "depth", "expected"),
    [
        (QUERY, 0, "bread tides bicycle"),
        (QUERY, 2, "bread tides bicycle stars again faraway"),
        (address("tides"), None, "tides"),
        (address("tides"), 1, "tides stars"),
        ("@sea", None, "tides stars"),
        (f"https://m.youtube.com/playlist?list={playlist_id('sea')}", None, "tides faraway"),
    ],
)
def test_channels_are_followed_to_the_depth(site, tmp_path, seed, depth, expected):
    crawl(seed, tmp_path, depth=depth)
    assert fetched(tmp_path) == set(expected.split())


def test_a_greater_depth_later_follows_the_videos_that_are_there(site, tmp_path):
    crawl(QUERY, tmp_path, depth=0)
    crawl(QUERY, tmp_path, depth=2)
    assert sorted(site.asked("media")) == ["again", "bicycle", "bread", "faraway", "stars", "tides"]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"hours": 60 / 3600}, "bread bicycle"),
        ({"channel_hours": 31 / 3600}, "bread bicycle"),
        ({"channel_hours": 50 / 3600}, "bread again tides bicycle"),
        ({"language_hours": {"en": 70 / 3600}}, "bread tides"),
        ({"language_hours": {"de": 1, "other": 0}}, ""),
    ],
)
def test_a_budget_is_never_passed_and_can_be_raised(site, tmp_path, budget, expected):
    crawl(QUERY, tmp_path, **budget)
    assert fetched(tmp_path) == set(site.asked("media")) == set(expected.split())
    crawl([], tmp_path)
    assert sorted(site.asked("media")) == ["again", "bicycle", "bread", "stars", "tides"]


def test_a_spent_budget_ends_the_searching(site, tmp_path):
    summary = crawl([QUERY, *map(str, range(20))], tmp_path, hours=30 / 3600)
    assert (fetched(tmp_path), len(site.asked("search")), summary.listings_left) == ({"bread"}, 4, 18)


def test_a_dry_run_lists_what_would_be_fetched_and_leaves_nothing(site, tmp_path):
    planned = crawl(QUERY, tmp_path / "raw", dry_run=True, channel_hours=50 / 3600).planned
    assert not site.asked("media") and not site.asked("captions") and not list(tmp_path.iterdir())
    crawl(QUERY, tmp_path / "raw", channel_hours=50 / 3600)
    assert {video.id.rstrip("_") for video in planned} == fetched(tmp_path / "raw")
    before = outcomes(tmp_path / "raw")
    assert [video.title for video in crawl([], tmp_path / "raw", dry_run=True).planned] == ["Title of stars"]
    assert outcomes(tmp_path / "raw") == before


def test_all_workers_keep_to_one_rate(site, tmp_path):
    crawl(QUERY, tmp_path, depth=0, workers=8, requests_per_minute=1200)
    times = [moment for moment, *_ in site.requests]
    # A thread may be held up between its turn and its request, but no request comes before its turn.
    assert len(times) > 15 and all(moment - times[0] > 0.05 * (count - 2) for count, moment in enumerate(times))


@pytest.mark.parametrize("fault", [{("media", "bread"): [429, 429]}, {("player", "bread"): ["bot", "bot"]}])
def test_a_push_back_pauses_every_worker(site, tmp_path, fault):
    site.faults = dict(fault)
    crawl(QUERY, tmp_path, depth=0, workers=4, requests_per_minute=1200, pause_minutes=0.4 / 60)
    pauses = sorted(after[0] - before[0] for before, after in pairwise(site.requests))
    assert pauses[-2] >= 0.3
    assert outcomes(tmp_path)["bread"] == "done"


def test_a_block_that_lasts_stops_the_crawl_and_its_pause_outlasts_the_run(site, tmp_path):
    site.faults = {"all": [429] * 999}
    with pytest.raises(UserError, match="pauses in a row"):
        crawl([address(name) for name in ("bread", "tides", "stars", "again")], tmp_path, workers=1)
    assert len(site.requests) == MAX_CONSECUTIVE_PAUSES and not any(
        "refused" in item for item in outcomes(tmp_path).values()
    )
    site.faults.clear()
    crawl([], tmp_path)
    times = [moment for moment, *_ in site.requests]
    assert times[MAX_CONSECUTIVE_PAUSES] - times[MAX_CONSECUTIVE_PAUSES - 1] >= 60 * NO_DELAYS["pause_minutes"] * 2 ** (
        MAX_CONSECUTIVE_PAUSES - 1
    )
    assert len(fetched(tmp_path)) == 4


def test_no_network_stops_a_crawl_at_once_but_only_pauses_one_that_is_under_way(site, tmp_path):
    site.faults = {"all": ["down"] * 999}
    with pytest.raises(UserError, match="cannot be reached") as caught:
        crawl(QUERY, tmp_path, depth=0)
    assert youtube.USER_IP not in str(caught.value)
    site.faults = {"all": [None] * 5 + ["down"] * 15}
    crawl([], tmp_path, workers=1)
    assert fetched(tmp_path) == {"bread", "tides", "bicycle"}


def test_an_extractor_that_fails_on_everything_stops_the_crawl(monkeypatch, tmp_path):
    videos = [Video(f"v{number}", "c") for number in range(40)]
    site = YouTube(videos, faults={("player", video.name): [400] * 99 for video in videos}).install(monkeypatch.setattr)
    with pytest.raises(UserError, match="upgrade yt-dlp"):
        crawl("@c", tmp_path)
    assert len(set(site.asked("player"))) < 25


def test_a_full_disk_stops_the_crawl(site, tmp_path, monkeypatch):
    monkeypatch.setattr("yt_dlp.downloader.common.sanitize_open", lambda name, _: (open("/dev/full", "wb", 0), name))  # noqa: SIM115
    with pytest.raises(OSError, match="No space"):
        crawl(address("stars"), tmp_path)


def test_options_pass_through_and_nothing_private_is_stored_or_shown(site, tmp_path, capfd):
    cookies, raw = tmp_path / "cookies.txt", tmp_path / "raw"
    lines = [
        "# Netscape HTTP Cookie File",
        ".youtube.com\tTRUE\t/\tTRUE\t9999999999\tSID\tCOOKIEsecret",
        "torn\tCOOKIEtorn",
    ]
    cookies.write_text("\n".join(lines) + "\n")
    site.faults = {
        ("media", "bread"): [403] * 99,
        ("captions", "tides"): [None, "down"],
        ("media", "tides"): ["down"] * 99,
    }
    options = ("--cookies", str(cookies), "--proxy", "http://me:PROXYsecret@127.0.0.1:9", "-v", "--retries", "0")
    settings = owsmith.CrawlSettings(**NO_DELAYS, yt_dlp_options=(*options, "--match-filters", "title!*=stars"))
    summary = owsmith.crawl(QUERY, raw, settings, progress=True)
    assert all("COOKIEsecret" in query["cookie"] for _, kind, _, query in site.requests if kind == "watch")
    assert [outcomes(raw)[name] for name in ("bread", "tides", "bicycle")] == ["retry failed", "retry failed", "done"]
    assert (
        outcomes(crawl(address("stars"), raw, yt_dlp_options=settings.yt_dlp_options) and raw)["stars"]
        == "refused filtered"
    )
    stored_and_shown = b"".join(file.read_bytes() for file in raw.rglob("*") if file.is_file())
    stored_and_shown += repr((summary, settings, capfd.readouterr())).encode()
    assert b"403" in stored_and_shown
    for secret in (youtube.USER_IP, youtube.SIGNATURE, "COOKIE", "PROXYsecret", "googlevideo"):
        assert secret.encode() not in stored_and_shown


@pytest.mark.parametrize(
    ("seeds", "settings", "message"),
    [
        ([], {}, "needs a seed"),
        (["keywords.txt"], {}, "is not a file"),
        (["https://example.com/watch?v=stars______"], {}, "not a YouTube"),
        ([QUERY], {"hours": 0}, "--hours cannot be"),
        ([QUERY], {"language_hours": {"German": 5}}, "such as de=100"),
        ([QUERY], {"yt_dlp_options": ("-f", "worstaudio")}, "`format`"),
        ([QUERY], {"yt_dlp_options": ("--print-traffic",)}, "printtraffic"),
        ([QUERY], {"yt_dlp_options": ("--write-info-json",)}, "writeinfojson"),
        ([QUERY], {"yt_dlp_options": ("--extractor-args", "youtube:lang=de")}, "in English"),
        ([QUERY], {"yt_dlp_options": ("--no-such-thing",)}, "no such option"),
    ],
)
def test_a_mistake_is_named_before_any_request(site, tmp_path, seeds, settings, message):
    with pytest.raises(UserError, match=message):
        crawl(seeds, tmp_path / "raw", **settings)
    assert not site.requests and not list(tmp_path.iterdir())


def test_a_folder_is_not_shared_with_other_files_another_crawl_or_a_later_format(site, tmp_path):
    with owsmith.open_crawl(QUERY, tmp_path / "raw"), pytest.raises(UserError, match="Another crawl"):
        crawl([], tmp_path / "raw")
    with pytest.raises(UserError, match="holds other files"):
        crawl(QUERY, tmp_path)
    with closing(sqlite3.connect(tmp_path / "raw/.owsmith-crawl/state.sqlite")) as state:
        state.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="later owsmith"):
        crawl([], tmp_path / "raw")


def test_the_command(tmp_path):
    (tmp_path / "words.txt").write_text(f"{QUERY}\r\n@nobody\r\n", encoding="utf-16")
    result = run_cli(tmp_path / "words.txt", "--out", tmp_path / "raw", "--language-hours", "en=1,other=0", "--", "-4")
    assert result.returncode == 0, result.stderr
    assert "0.035 hours are in" in result.stdout and "refused: unlicensed" in result.stdout
    assert "@nobody was not read (unavailable" in result.stdout and "videos checked" in result.stderr


def test_a_takedown_reaches_a_crawl_that_is_running(site, tmp_path):
    def take_down_once():
        if "bread" in site.asked("media") and not (tmp_path / "takedowns.parquet").exists():
            owsmith.takedown(tmp_path, channels=channel_id("kitchen"), videos=address("stars"))

    site.on_request = take_down_once
    crawl(QUERY, tmp_path, workers=1)
    assert fetched(tmp_path) == {"tides", "bicycle"}
    assert "kitchen" not in site.asked("channel") and "stars" not in site.asked("watch")
    assert not list(tmp_path.glob(".owsmith-crawl/partial/*"))


def test_a_plugin_that_wraps_the_extractor_is_used(tmp_path):
    plugin = tmp_path / "plugins/mine/yt_dlp_plugins/extractor/mine.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(
        "from yt_dlp.extractor.youtube import YoutubeIE\n"
        "class _MineIE(YoutubeIE, plugin_name='mine'):\n"
        "    def _real_extract(self, url): return super()._real_extract(url) | {'title': 'From the plugin'}\n"
    )
    result = run_cli(address("stars"), "--out", tmp_path / "raw", "--dry-run", "--", "--plugin-dirs", plugin.parents[3])
    assert result.stdout.startswith(f"{video_id('stars')}\t{channel_id('sea')}\teng\t19\tFrom the plugin\n")
