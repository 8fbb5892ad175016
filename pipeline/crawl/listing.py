"""List the videos of a search, a channel or a playlist."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from owsmith.pipeline.crawl.client import Client
from owsmith.pipeline.crawl.urls import CHANNEL_ID, VIDEO_ID, is_playlist, is_search, parse_listing_url
from owsmith.schemas.crawl import Video

MAX_ENTRIES = 20_000  # of a channel or a playlist
_MAX_REDIRECTS = 3


@dataclass
class ListingEntries:
    """What a listing has given so far, over all the attempts to read it."""

    videos: dict[str, Video] = field(default_factory=dict)  # by id
    playlist_urls: list[str] = field(default_factory=list)  # only a channel's "playlists" tab has any


def _flatten(page: dict[str, Any], inherit_channel: bool) -> Iterator[dict[str, Any]]:
    """Yield the leaves of yt-dlp's nested playlists, without their empty fields."""
    defaults = {"channel_id": page.get("channel_id")} if inherit_channel else {}
    for entry in page["entries"]:
        if not entry:
            continue
        if "entries" in entry:
            yield from _flatten(entry, inherit_channel)
        else:
            yield defaults | {name: value for name, value in entry.items() if value}


def _read_entries(client: Client, url: str, redirects: int = 0) -> Iterator[dict[str, Any]]:
    """Yield a listing's entries. Further pages are requested only as the iterator advances."""
    page = client.extract_info(url, download=False, process=False)
    if "entries" in page:
        # A channel's tabs do not repeat its id on each video. A playlist's videos may be from any channel.
        yield from _flatten(page, inherit_channel=not is_playlist(url))
        return
    target = parse_listing_url(page.get("url", ""))
    if target and redirects < _MAX_REDIRECTS:
        yield from _read_entries(client, target, redirects + 1)


def list_videos(client: Client, url: str, max_search_results: int, entries: ListingEntries) -> None:
    """Add a listing's videos to `entries` or, for a channel's "playlists" tab, the URLs of its playlists.

    If a page fails, `entries` keeps those of the pages before it.
    """
    limit = max_search_results if is_search(url) else MAX_ENTRIES
    for entry in islice(_read_entries(client, url), limit):
        if entry.get("ie_key") == "Youtube" and VIDEO_ID.fullmatch(entry.get("id", "")):
            channel_id = entry.get("channel_id") if CHANNEL_ID.fullmatch(entry.get("channel_id") or "") else None
            entries.videos[entry["id"]] = Video(entry["id"], channel_id, int(entry.get("duration", 0)) or None)
        elif url.endswith("/playlists"):
            entry_url = parse_listing_url(entry.get("url", ""))
            if entry_url and is_playlist(entry_url):
                entries.playlist_urls.append(entry_url)
