"""Check a video before any of it is downloaded: its licence, and which audio and captions are the originals."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

from owsmith.io.audio import MAX_HOURS
from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.pipeline.crawl.client import Client, CrawlError
from owsmith.pipeline.crawl.urls import CHANNEL_ID, video_url
from owsmith.schemas.crawl import SkipReason, Video
from owsmith.schemas.licenses import is_permitted, normalise_license

InfoDict = dict[str, Any]  # yt-dlp's description of a video, or of one format of its audio or captions

_ORIGINAL_TRACK, _UNMARKED_TRACK = 10, -1  # values of yt-dlp's `language_preference`
_DAMAGED_FORMAT = -10  # the `preference` that yt-dlp gives such a format
_MIN_BITRATE_KBPS = 40  # below it, the codec starts to degrade speech
_CAPTION_FORMATS = ("json3", "srv3", "vtt")  # best first
_MAX_TAG_CHARS = 60
# Nothing else is stored. yt-dlp's own info.json has signed URLs, which contain the user's IP address.
_STORED_FIELDS = ("title", "channel", "channel_id", "uploader_id", "upload_date", "duration", "license")
_DOWNLOAD_FIELDS = ("url", "ext", "format_id", "filesize", "downloader_options", "available_at", "impersonate")


@dataclass(frozen=True)
class VideoInfo:
    """A video that passed the checks, with the formats to download. Their URLs are signed: never store or log them."""

    video: Video
    metadata: InfoDict  # for its `.info.json`
    audio: InfoDict = field(repr=False)
    captions: dict[str, InfoDict] = field(repr=False)  # by language tag


def _check_license(info: InfoDict, permitted_licenses: tuple[str, ...]) -> None:
    # The licence and the channel's name come from one panel of the page, and yt-dlp does not report its absence. So
    # without the name, a missing licence proves nothing.
    if not info.get("channel") or not CHANNEL_ID.fullmatch(info.get("channel_id") or ""):
        raise CrawlError(SkipReason.DAMAGED_ANSWER, "the page that gives the licence did not arrive whole")
    text = info.get("license")
    if not is_permitted(normalise_license(text or ""), permitted_licenses):
        raise CrawlError(SkipReason.UNLICENSED, f"its licence is {text}" if text else "it shows no licence")


def _check_downloadable(client: Client, info: InfoDict) -> None:
    if info.get("live_status") in ("is_live", "is_upcoming", "post_live"):
        raise CrawlError(SkipReason.LIVE, "the broadcast is not yet a finished video")
    if not info.get("duration"):
        raise CrawlError(SkipReason.DAMAGED_ANSWER, "the answer gives no duration")
    if info["duration"] > MAX_HOURS * 3600:
        raise CrawlError(SkipReason.TOO_LONG, f"it is over the limit of {MAX_HOURS} hours")
    if client._match_entry(info, incomplete=True, silent=True):
        raise CrawlError(SkipReason.FILTERED, "the yt-dlp options leave it out")
    if any("missing subtitles languages" in warning for warning in client.warnings):
        raise CrawlError(SkipReason.DAMAGED_ANSWER, "some captions are given only with a PO token")


def _has_dubs(info: InfoDict, audio_formats: list[InfoDict]) -> bool:
    """Return whether a video shows signs of several audio tracks. A dub has no flag of its own."""
    if any(audio.get("language_preference", _UNMARKED_TRACK) != _UNMARKED_TRACK for audio in audio_formats):
        return True
    languages = {audio.get("language") for audio in audio_formats} - {None}
    asr_tracks = [tag for tag in info["automatic_captions"] if tag.endswith("-orig")]
    return len(languages) > 1 or len(asr_tracks) > 1


def _is_usable(audio: InfoDict) -> bool:
    return (
        audio.get("vcodec") == "none"
        and audio.get("protocol", "https") == "https"
        and audio.get("ext") in ("webm", "m4a")
        and not audio.get("has_drm")
        and (audio.get("preference") or 0) > _DAMAGED_FORMAT
    )


def _format_rank(audio: InfoDict) -> tuple[bool, bool, bool, float]:
    """Return a sort key that prefers no dynamic range compression, then enough bitrate, then Opus, then a small file.

    Among formats whose bitrate is too low, the highest is preferred.
    """
    bitrate = audio.get("tbr") or _MIN_BITRATE_KBPS
    # The bitrate of format 249 varies with the content, so a low one is no sign of poor quality.
    is_too_low = bitrate < _MIN_BITRATE_KBPS and not audio["format_id"].startswith("249")
    return "drc" in audio["format_id"], is_too_low, audio.get("acodec") != "opus", -bitrate if is_too_low else bitrate


def _choose_audio(info: InfoDict) -> InfoDict:
    """Return the best audio-only format of the video's original track."""
    audio_formats = [audio for audio in info["formats"] if audio.get("acodec") != "none"]
    originals = [audio for audio in audio_formats if audio.get("language_preference") == _ORIGINAL_TRACK]
    if not originals and _has_dubs(info, audio_formats):
        raise CrawlError(SkipReason.NO_ORIGINAL_AUDIO, "it has dubs, and no track is marked as the original")
    usable = [audio for audio in originals or audio_formats if _is_usable(audio)]
    if not usable:
        raise CrawlError(SkipReason.DAMAGED_ANSWER, "no audio-only format was offered: is the `crawl` extra installed?")
    return min(usable, key=_format_rank)


def _is_machine_translated(caption_format: InfoDict) -> bool:
    return "tlang" in parse_qs(urlsplit(caption_format["url"]).query)


def _best_caption_formats(formats_by_tag: dict[str, list[InfoDict]]) -> dict[str, InfoDict]:
    """Return the best format of each track that is not machine-translated, by a tag that is safe in a file name."""
    best = {}
    for tag, formats in formats_by_tag.items():
        by_extension = {caption.get("ext"): caption for caption in formats if not _is_machine_translated(caption)}
        for extension in _CAPTION_FORMATS:
            if extension in by_extension:
                best[re.sub(r"[^A-Za-z0-9_-]", "_", tag)[:_MAX_TAG_CHARS]] = by_extension[extension]
                break
    return best


def _choose_captions(info: InfoDict, audio: InfoDict) -> tuple[str, dict[str, InfoDict]]:
    """Return the spoken language, and the caption tracks to download.

    These are all the uploaded tracks and, if none of them is in the spoken language, YouTube's ASR track.
    """
    captions = _best_caption_formats(info["subtitles"])
    uploaded_languages = {to_iso639_3(tag) for tag in captions}
    # As in YODAS, uploaded tracks give the language only if they all agree.
    caption_language = min(uploaded_languages) if len(uploaded_languages) == 1 else UNDETERMINED
    language = to_iso639_3(audio.get("language") or caption_language)
    for tag, caption_format in _best_caption_formats(info["automatic_captions"]).items():
        if tag.endswith("-orig") and to_iso639_3(tag) == language and language not in uploaded_languages:
            captions[tag] = caption_format
    return language, captions


def _download_fields(media_format: InfoDict) -> InfoDict:
    return {name: media_format[name] for name in _DOWNLOAD_FIELDS if name in media_format}


def check_video(client: Client, video_id: str, permitted_licenses: tuple[str, ...], needs_captions: bool) -> VideoInfo:
    """Ask YouTube about a video, and choose what to download. Raises `CrawlError` if it may not or cannot yet be."""
    url = video_url(video_id)
    info = client.extract_info(url, download=False, process=False)
    if info.get("id") != video_id or "formats" not in info:
        raise CrawlError(SkipReason.UNAVAILABLE, "YouTube answers with another video in its place")
    _check_license(info, permitted_licenses)
    _check_downloadable(client, info)
    audio = _choose_audio(info)
    language, captions = _choose_captions(info, audio)
    if needs_captions and not captions:
        raise CrawlError(
            SkipReason.NO_CAPTIONS, "it has no uploaded captions, and no automatic ones in its own language"
        )
    metadata = {
        "id": video_id,
        "webpage_url": url,
        **{name: info.get(name) for name in _STORED_FIELDS},
        "license_checked": datetime.now(UTC).isoformat(timespec="seconds"),
        "language": None if language == UNDETERMINED else language,
        "format_id": audio["format_id"],
    }
    return VideoInfo(
        video=Video(video_id, info["channel_id"], int(info["duration"]), language, info.get("title")),
        metadata=metadata,
        audio=_download_fields(audio),
        captions={tag: _download_fields(caption_format) for tag, caption_format in captions.items()},
    )
