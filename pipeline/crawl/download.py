"""Download a video's captions and audio, and verify that each file is complete."""

import json
import shutil
from pathlib import Path

from owsmith.io.audio import decode, read_header
from owsmith.pipeline.captions.read import read_captions
from owsmith.pipeline.crawl.client import CaptionsRefused, Client, CrawlError
from owsmith.pipeline.crawl.video_info import InfoDict, VideoInfo
from owsmith.schemas.crawl import SkipReason
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.units import Seconds

_MAX_MISSING_SECONDS: Seconds = 2.0
_STAGING_DIR = "whole"


def _download(client: Client, video_id: str, media_format: InfoDict, path: Path, is_caption: bool) -> None:
    """Download a file unless it exists. yt-dlp writes to a `.part` file, which it resumes, and renames it when done."""
    if path.exists():
        return
    succeeded, _ = client.dl(str(path), media_format | {"id": video_id}, subtitle=is_caption)
    if not succeeded:
        raise CrawlError(SkipReason.FILTERED, "the yt-dlp options leave it out")


def _download_captions(client: Client, info: VideoInfo, partial_dir: Path) -> dict[str, Path]:
    """Download every caption track, and return the paths of those that have text, by language tag."""
    tracks = {}
    for tag, caption_format in info.captions.items():
        path = partial_dir / f"{info.video.id}.{tag}.{caption_format['ext']}"
        try:
            _download(client, info.video.id, caption_format, path, is_caption=True)
        except CrawlError as error:
            if error.reason == SkipReason.RATE_LIMITED and not error.retry_after:
                raise CaptionsRefused(client.warnings) from None
            raise
        try:
            read_captions(path)
            tracks[tag] = path
        except BadRecording as error:
            if error.reason == Reason.MALFORMED_CAPTIONS:
                path.unlink()
                raise CrawlError(SkipReason.DAMAGED_ANSWER, f"the captions in {tag} did not arrive whole") from None
    return tracks


def _is_complete_audio(path: Path, expected_bytes: int | None, expected_seconds: Seconds) -> bool:
    """Check a file by its header and size or, if YouTube stated no size, by its decoded duration."""
    try:
        if expected_bytes:
            read_header(str(path))
            return path.stat().st_size == expected_bytes
        with decode(str(path)) as audio:
            return audio.duration >= expected_seconds - _MAX_MISSING_SECONDS
    except BadRecording:
        return False


def _download_audio(client: Client, info: VideoInfo, partial_dir: Path) -> Path:
    size = info.audio.get("filesize")
    format_id = info.audio["format_id"].partition("-")[0]
    # The name has the format and the size, so that a download never resumes from the start of another encoding.
    path = partial_dir / f"audio.{format_id:.8}.{size}.{info.audio['ext']}"
    # A killed run may have left the complete file under another name.
    leftovers = [*partial_dir.glob(f"{_STAGING_DIR}/*{path.suffix}"), *partial_dir.glob(f"{path.name}.part")]
    for leftover in leftovers:
        if leftover.stat().st_size == size:
            leftover.rename(path)
    _download(client, info.video.id, info.audio, path, is_caption=False)
    if not _is_complete_audio(path, size, info.video.seconds or 0):
        path.unlink()
        raise CrawlError(SkipReason.DAMAGED_ANSWER, "the audio did not arrive whole")
    return path


def _info_json(info: VideoInfo, tracks: dict[str, Path]) -> str:
    """Return the text of `.info.json`. Its two tables have yt-dlp's names, and tell a build which tracks are ASR."""
    tables: InfoDict = {"subtitles": {}, "automatic_captions": {}}
    for tag, path in tracks.items():
        table = "automatic_captions" if tag.endswith("-orig") else "subtitles"
        tables[table][tag] = [{"ext": path.suffix[1:]}]
    return json.dumps(info.metadata | tables, indent=1)


def download_video(client: Client, info: VideoInfo, partial_dir: Path, needs_captions: bool) -> Path:
    """Download a video's captions and audio, and return a folder in `partial_dir` that holds just the final files.

    The captions come first, since they are the cheaper to find unusable.
    """
    partial_dir.mkdir(parents=True, exist_ok=True)
    tracks = _download_captions(client, info, partial_dir)
    if needs_captions and not tracks:
        raise CrawlError(SkipReason.NO_CAPTIONS, "its captions hold no text")
    audio_path = _download_audio(client, info, partial_dir)
    staging_dir = partial_dir / _STAGING_DIR
    shutil.rmtree(staging_dir, ignore_errors=True)
    staging_dir.mkdir()
    for path in tracks.values():
        shutil.copyfile(path, staging_dir / path.name)
    (staging_dir / f"{info.video.id}.info.json").write_text(_info_json(info, tracks))
    audio_path.rename(staging_dir / f"{info.video.id}{audio_path.suffix}")
    return staging_dir
