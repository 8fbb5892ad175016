"""A small YouTube for yt-dlp's real extractor to talk to, written to the shapes that the extractor reads.

Run as a script, it is `owsmith` with that YouTube in place of the network.
"""

import io
import json
import os
import random
import signal
import socket
import threading
import time
from dataclasses import dataclass, field
from importlib import resources
from urllib.parse import parse_qs, urlsplit

import yt_dlp
from yt_dlp.networking.common import RequestHandler, Response
from yt_dlp.networking.exceptions import HTTPError, IncompleteRead, TransportError

CC_BY = "Creative Commons Attribution license (reuse allowed)"
USER_IP, SIGNATURE = "203.0.113.77", "SIGNEDsigSIGNED"
BOT_CHECK = "Sign in to confirm you’re not a bot"
PAGE_SIZE = 3
FORMATS = [
    (251, 130, "opus", 0),
    (249, 48, "opus", 1),
    (249, 50, "opus", 0),
    (139, 49, "mp4a", 0),
    (600, 31, "opus", 0),
]
SAMPLE = resources.files("owsmith") / "sample"


def video_id(name):
    return name.ljust(11, "_")


def channel_id(name):
    return "UC" + name.ljust(22, "_")


def playlist_id(name):
    return "PL" + name.ljust(16, "_")


def sample(name, *suffixes):
    return next(file for file in SAMPLE.iterdir() if f"[{name}]" in file.name and file.name.endswith(suffixes))


@dataclass
class Video:
    name: str
    channel: str
    speech: str = "stars"  # one of the demo's recordings
    license: str | None = CC_BY
    uploaded: tuple = ("en",)
    recognised: tuple = ("en",)
    audio_tracks: dict = field(default_factory=dict)  # by language, the name that YouTube shows
    unplayable: str = ""
    live: bool = False
    states_size: bool = True
    uploaded_on: str = "2019-05-04"
    needs_token: bool = False  # its captions are given only with a PO token

    @property
    def audio(self):
        return sample(self.speech, ".webm").read_bytes()

    @property
    def seconds(self):
        return json.loads(sample(self.speech, ".json").read_bytes())["duration"]


class TruncatedBody(io.BytesIO):
    def read(self, size=-1):
        if content := super().read(size):
            return content
        raise IncompleteRead(self.tell(), 1)


class YouTube:
    """The fake site. `faults` maps `(kind of request, name)`, or "all", to what happens to the next such requests.

    A fault is an HTTP status, "bot", "cut", "short", "empty", "down", or None for a normal response.
    """

    def __init__(self, videos, searches=None, playlists=None, faults=None):
        self.videos = {video_id(video.name): video for video in videos}
        self.searches, self.playlists, self.faults = searches or {}, playlists or {}, faults or {}
        self.requests, self.on_request, self._lock = [], lambda: None, threading.Lock()
        self.on_read = lambda: None

    def asked(self, kind):
        return [name for _, item, name, _ in self.requests if item == kind]

    def install(self, patch):
        site = self

        class FixtureRH(RequestHandler):
            def _validate(self, request):
                pass

            def _send(self, request):
                return site.answer(request, self._get_cookiejar(request))

        def forbidden(*arguments, **options):
            raise SystemExit(f"a connection was attempted: {arguments}")

        build = yt_dlp.YoutubeDL.build_request_director
        patch(yt_dlp.YoutubeDL, "build_request_director", lambda self, *_: build(self, [FixtureRH]))
        patch(socket.socket, "connect", forbidden)
        patch(socket, "getaddrinfo", forbidden)
        return self

    def answer(self, request, cookies):
        address = urlsplit(request.url)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        query |= json.loads(request.data or "{}") | {"range": request.headers.get("Range", "bytes=0-")}
        query["cookie"] = cookies.get_cookie_header(request.url)
        kind, name = self._route(address.path, query)
        with self._lock:
            self.requests.append((time.monotonic(), kind, name, query))
            queue = self.faults.get((kind, name)) or self.faults.get("all")
            fault = queue.pop(0) if queue else None
        self.on_request()
        if fault == "down":
            raise TransportError(f"no route from {USER_IP} to {request.url}")
        body = fault if isinstance(fault, int) else getattr(self, f"_{kind}")(name, query, fault)
        if isinstance(body, int):
            raise HTTPError(Response(io.BytesIO(), request.url, {}, body, f"refused {request.url}"))
        if kind == "media":
            return self._stream(request.url, body, query["range"], fault)
        content = body if isinstance(body, str) else json.dumps(body)
        return Response(io.BytesIO(content.encode()), request.url, {"Content-Type": "text/html; charset=utf-8"})

    def _route(self, path, query):
        kind = {"/watch": "watch", "/api/timedtext": "captions", "/videoplayback": "media"}.get(path)
        kind = kind or {"/youtubei/v1/player": "player", "/youtubei/v1/next": "next"}.get(path)
        if kind:
            return kind, query.get("v", query.get("videoId")).rstrip("_")
        if "continuation" in query:
            return "more", query["continuation"]
        if path == "/youtubei/v1/search":
            return "search", query["query"]
        if path == "/playlist":
            return "playlist", query["list"][2:].rstrip("_")
        if path.startswith(("/channel/", "/@")):
            *_, owner, tab = path.split("/")
            return {"videos": "channel"}.get(tab, "playlists"), owner.removeprefix("UC").strip("@_")
        return "other", path

    def _other(self, path, query, fault):
        return "<html></html>" if path == "/results" else 404

    def _player(self, name, query, fault):
        video = self.videos.get(video_id(name), Video(name, "", unplayable="Video unavailable"))
        details = {"videoId": video_id(name), "title": f"Title of {name}", "channelId": channel_id(video.channel)}
        details |= {"lengthSeconds": str(video.seconds), "isLive": video.live, "isLiveContent": video.live}
        if reason := BOT_CHECK if fault == "bot" else video.unplayable:
            return {"playabilityStatus": {"status": "UNPLAYABLE", "reason": reason}, "videoDetails": details}
        signed = f"v={video_id(name)}&ip={USER_IP}&sig={SIGNATURE}"
        formats = []
        for language, title in video.audio_tracks.items() or [(None, None)]:
            for itag, rate, kind, drc in FORMATS:
                audio_format = {
                    "itag": itag,
                    "averageBitrate": 1000 * rate,
                    "audioQuality": "AUDIO_QUALITY_LOW",
                    "isDrc": bool(drc),
                }
                audio_format["mimeType"] = f'audio/{"webm" if kind == "opus" else "mp4"}; codecs="{kind}"'
                audio_format["url"] = (
                    f"https://rr1.googlevideo.com/videoplayback?{signed}&itag={itag}&drc={drc}&track={language}"
                )
                audio_format |= {"contentLength": str(len(video.audio))} if video.states_size else {}
                track = {"id": f"{language}.4", "displayName": title, "audioIsDefault": not formats}
                formats.append(audio_format | {"audioTrack": track} if language else audio_format)
        experiment = "&exp=xpe" if video.needs_token else ""
        tracks = [
            {"baseUrl": f"/api/timedtext?{signed}&lang={language}&kind={kind}{experiment}", "languageCode": language}
            | {"kind": kind}
            | {"vssId": f"{kind[:1]}.{language}", "name": {"simpleText": language}, "isTranslatable": True}
            for kind, languages in (("", video.uploaded), ("asr", video.recognised))
            for language in languages
        ]
        targets = [{"languageCode": code, "languageName": {"simpleText": code}} for code in ("de", "en", "fr")]
        return {
            "playabilityStatus": {"status": "OK"},
            "videoDetails": details,
            "streamingData": {"adaptiveFormats": formats, "hlsManifestUrl": "https://manifest.googlevideo.com/a.m3u8"},
            "microformat": {"playerMicroformatRenderer": {"uploadDate": video.uploaded_on}},
            "captions": {"playerCaptionsTracklistRenderer": {"captionTracks": tracks, "translationLanguages": targets}},
        }

    def _next(self, name, query, fault):
        video = self.videos.get(video_id(name), Video(name, ""))
        row = {"title": {"simpleText": "License"}, "contents": [{"runs": [{"text": video.license}]}]}
        panel = {"owner": {"videoOwnerRenderer": {"title": {"runs": [{"text": f"=The {video.channel} channel"}]}}}}
        rows = [{"metadataRowRenderer": row}] if video.license else []
        panel["metadataRowContainer"] = {"metadataRowContainerRenderer": {"rows": rows}}
        results = {"results": {"contents": [] if fault == "cut" else [{"videoSecondaryInfoRenderer": panel}]}}
        return {"contents": {"twoColumnWatchNextResults": {"results": results}}}

    def _page(self, data):
        return f"<html><script>var ytInitialData = {json.dumps(data)};</script></html>"

    def _watch(self, name, query, fault):
        return self._page(self._next(name, query, fault))

    def _captions(self, name, query, fault):
        from owsmith.pipeline.captions.read import read_captions

        cues = read_captions(sample(self.videos[video_id(name)].speech, ".vtt", ".srt")).cues
        events = [
            {"tStartMs": round(1000 * start), "dDurationMs": round(1000 * (end - start)), "segs": [{"utf8": cue.text}]}
            for cue in cues
            for start, end in [cue.span]
        ]
        if query["lang"] != "en":
            events = [event | {"segs": [{"utf8": f"Das ist ein ganzer Satz über {name}."}]} for event in events]
        content = json.dumps({"events": events})
        return {"cut": content[: len(content) // 2], "empty": ""}.get(fault, content)

    def _media(self, name, query, fault):
        return self.videos[video_id(name)].audio

    def _stream(self, url, content, wanted, fault):
        """Serve a media file. The fault `cut` drops the connection half way, and `short` sends half as the whole."""
        content = content[: len(content) // 2] if fault == "short" else content
        start, site = int(wanted[6:].partition("-")[0]), self
        if start >= len(content):
            raise HTTPError(Response(io.BytesIO(), url, {}, 416))
        headers = {
            "Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}",
            "Content-Length": str(len(content) - start),
        }
        if fault == "cut":
            return Response(TruncatedBody(content[start : (start + len(content)) // 2]), url, headers, 206)

        class Body(io.BytesIO):
            def read(self, size=-1):
                site.on_read()
                return super().read(min(size, 30_000))

        return Response(Body(content[start:]), url, headers, 206)

    def _items(self, kind, name, start=0):
        names = {"search": self.searches, "playlist": self.playlists}.get(kind, {}).get(name, [])
        names = [video.name for video in self.videos.values() if video.channel == name] if kind == "channel" else names
        items = []
        for item in names[start : start + PAGE_SIZE]:
            entry = {"videoId": video_id(item), "title": {"simpleText": item}}
            entry["lengthSeconds"] = str(self.videos[video_id(item)].seconds)
            wrapped = {"richItemRenderer": {"content": {"videoRenderer": entry}}}
            items.append(wrapped if kind == "channel" else {"videoRenderer": entry})
        items = items if kind == "channel" else [{"itemSectionRenderer": {"contents": items}}]
        if start + PAGE_SIZE < len(names):
            command = {"continuationCommand": {"token": f"{kind}/{name}/{start + PAGE_SIZE}"}}
            items.append({"continuationItemRenderer": {"continuationEndpoint": command}})
        return items

    def _more(self, token, query, fault):
        kind, name, start = token.split("/")
        actions = [{"appendContinuationItemsAction": {"continuationItems": self._items(kind, name, int(start))}}]
        return (
            {}
            if fault == "cut"
            else {"onResponseReceivedCommands" if kind == "search" else "onResponseReceivedActions": actions}
        )

    def _search(self, name, query, fault):
        sections = {"sectionListRenderer": {"contents": self._items("search", name)}}
        return {"contents": {"twoColumnSearchResultsRenderer": {"primaryContents": sections}}}

    def _tab(self, title, content, owner):
        tab = {"tabRenderer": {"selected": True, "title": title, "content": content}}
        metadata = {"channelMetadataRenderer": {"externalId": channel_id(owner), "title": owner}} if owner else {}
        return self._page({"contents": {"twoColumnBrowseResultsRenderer": {"tabs": [tab]}}, "metadata": metadata})

    def _channel(self, name, query, fault):
        if not (items := self._items("channel", name)):
            return 404
        return self._tab("Videos", {"richGridRenderer": {"contents": items}}, name)

    def _playlist(self, name, query, fault):
        return self._tab("", {"sectionListRenderer": {"contents": self._items("playlist", name)}}, None)

    def _playlists(self, name, query, fault):
        """List a channel's playlists. A channel owns the playlist of its own name."""
        items = [{"gridPlaylistRenderer": {"playlistId": playlist_id(name)}}] if name in self.playlists else []
        section = {"itemSectionRenderer": {"contents": [{"gridRenderer": {"items": items}}]}}
        return self._tab("Playlists", {"sectionListRenderer": {"contents": [section]}}, name)


def busy_site():
    """Return a site with one video of every kind that a crawl meets, over two pages of results and three channels."""
    videos = [
        Video("bread", "kitchen", "bread", uploaded=("en", "de")),
        Video("beans", "kitchen", "beans", license=None),
        Video("tides", "sea", "tides", uploaded=()),
        Video("bicycle", "garage", "bicycle", uploaded=("fr",), recognised=("de", "en"),
              audio_tracks={"de": "German", "en-US": "English (United States) original"}),
        Video("stars", "sea"),
        Video("again", "kitchen", "bread-again"),
        Video("dubbed", "garage", recognised=("de", "en"), audio_tracks={"de": "German", "fr": "French"}),
        Video("mute", "kitchen", uploaded=(), recognised=()),
        Video("private", "kitchen", unplayable="Private video. Sign in if you've been granted access to this video"),
        Video("removed", "sea", unplayable="Video unavailable. This video has been removed by the uploader"),
        Video("abroad", "sea", unplayable="The uploader has not made this video available in your country"),
        Video("adults", "sea", unplayable="Sign in to confirm your age. This video may be inappropriate"),
        Video("live", "garage", live=True),
        Video("upcoming", "garage", unplayable="This live event will begin in 3 hours."),
        Video("faraway", "elsewhere"),
    ]  # fmt: skip
    searches = {"how things work": ["beans", "bread", "private", "tides", "bicycle"]}
    return YouTube(videos, searches, {"sea": ["faraway", "tides"]})


def die_at_random(site, seed, steps):
    """Send SIGKILL to this process at one of the next `steps` requests, download reads, renames and transactions."""
    from owsmith.pipeline.crawl.database import Database

    left = [random.Random(seed).randrange(steps)]

    def step():
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), signal.SIGKILL)

    def with_kill_points(function, counts=lambda *_: True):
        def wrapped(*arguments, **options):
            if counts(*arguments):
                step()
            result = function(*arguments, **options)
            if counts(*arguments):
                step()
            return result

        return wrapped

    site.on_request = site.on_read = step
    os.rename, os.replace = with_kill_points(os.rename), with_kill_points(os.replace)
    Database.execute = with_kill_points(
        Database.execute, lambda _, statement, *rest: "SET outcome" in statement and bool(rest)
    )


if __name__ == "__main__":
    from owsmith.cli import main

    busy_site().install(setattr)
    main()
