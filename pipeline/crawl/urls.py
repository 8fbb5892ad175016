"""Parse and build YouTube URLs.

Every URL is rebuilt from its id, so a crawl never requests another host or passes on a tracking parameter.
"""

import re
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

_SITE = "https://www.youtube.com"
_WITH_SUBTITLES_FILTER = "EgYQASgBMAE="  # videos, with uploaded subtitles, under Creative Commons
_LICENSE_FILTER = "EgQQATAB"  # videos under Creative Commons
_YOUTUBE_HOST = re.compile(r"(https?://)?((www|m|music)\.)?(youtube(-nocookie)?\.com|youtu\.be)/", re.I)
VIDEO_ID = re.compile(r"[\w-]{11}", re.A)
CHANNEL_ID = re.compile(r"UC[\w-]{22}", re.A)
_PLAYLIST_ID = re.compile(r"(PL|UU|FL|OLAK5uy_)[\w-]{16,}", re.A)
_CHANNEL_PATH = re.compile(r"/(@[^/]+|(?:channel|c|user)/[^/]+)(/(?:videos|shorts|streams|playlists))?")


def _path_and_query(text: str) -> tuple[str, dict[str, str]]:
    """Return the path and the query parameters of a YouTube URL. Both are empty for any other text."""
    host = _YOUTUBE_HOST.match(text)
    if not host:
        return "", {}
    prefix = "shorts/" if "youtu.be" in host[0].lower() else ""  # both kinds of link have the video's id in the path
    url = urlsplit(f"{_SITE}/{prefix}{text[host.end() :]}")
    return unquote(url.path), {name: values[0] for name, values in parse_qs(url.query).items()}


def parse_video_id(text: str) -> str | None:
    """Return the video id in a YouTube URL, or None if there is none."""
    path, query = _path_and_query(text)
    in_path = re.fullmatch(r"/(?:shorts|live|embed|v)/([^/]+)/?", path)
    video_id = in_path[1] if in_path else query.get("v", "")
    # "/embed/videoseries" is a playlist, whose name happens to have the length of an id.
    return video_id if VIDEO_ID.fullmatch(video_id) and video_id != "videoseries" else None


def parse_channel_id(text: str) -> str | None:
    """Return the channel id that `text` is, or that is in its path if it is a YouTube URL. Otherwise return None."""
    match = CHANNEL_ID.fullmatch(text) or CHANNEL_ID.search(_path_and_query(text)[0])
    return match[0] if match else None


def video_url(video_id: str) -> str:
    return f"{_SITE}/watch?v={video_id}"


def channel_url(channel_id: str) -> str:
    return f"{_SITE}/channel/{channel_id}"


def search_url(query: str) -> str:
    """Return the URL of a search for Creative Commons videos that have subtitles."""
    return f"{_SITE}/results?{urlencode({'search_query': query, 'sp': _WITH_SUBTITLES_FILTER})}"


def without_subtitles_filter(url: str) -> str:
    """Return a search's URL with only the filter for Creative Commons, and any other listing's URL as it is."""
    return url.replace(urlencode({"sp": _WITH_SUBTITLES_FILTER}), urlencode({"sp": _LICENSE_FILTER}))


def is_search(url: str) -> bool:
    return url.startswith(f"{_SITE}/results?")


def is_playlist(url: str) -> bool:
    return url.startswith(f"{_SITE}/playlist?")


def looks_like_url(text: str) -> bool:
    return bool(_YOUTUBE_HOST.match(text) or re.match(r"\w+://|www\.", text))


def parse_listing_url(text: str) -> str | None:
    """Return the canonical URL of a channel, playlist or search, given its URL, id or `@handle`. Otherwise None."""
    if CHANNEL_ID.fullmatch(text):
        return channel_url(text)
    is_handle = re.fullmatch(r"@[^\s/?#]+", text)
    path, query = (f"/{text}", {}) if is_handle else _path_and_query(text)
    playlist_id = query.get("list", text)
    if _PLAYLIST_ID.fullmatch(playlist_id):
        return f"{_SITE}/playlist?list={playlist_id}"
    if path == "/results" and "search_query" in query:
        return search_url(query["search_query"])
    channel_path = _CHANNEL_PATH.match(path)
    return _SITE + quote(channel_path[0], safe="/@") if channel_path else None
