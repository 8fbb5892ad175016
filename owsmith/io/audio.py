"""Decode any media file to 16 kHz mono, in this process and in constant memory."""

import errno
import io
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import av
import numpy as np
import soundfile
from av.container import InputContainer
from av.stream import Disposition

from owsmith.io import storage
from owsmith.io.watchdog import stall_timeout
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import DEFAULT_SOURCE, AudioSource, Span
from owsmith.schemas.units import FULL_SCALE, SAMPLE_RATE, Seconds

MAX_HOURS = 24

# Playlists and scripts are left out: under a media file's name they would make FFmpeg open other files and addresses.
_ALLOWED_FORMATS = "aac,ac3,aiff,amr,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav"
_ESTIMATED_DURATION_FORMATS = {"aac", "ac3", "eac3", "amr", "mp3", "mpeg", "mpegts"}  # from the bit rate
_MAX_JITTER_SECONDS: Seconds = 0.25  # a larger jump in the timestamps means that audio is missing
_MUTE_CHUNK_SAMPLES = 2**20
_SAMPLE_BYTES = 2
_CODECS = {"flac": ("FLAC", "PCM_16"), "opus": ("OGG", "OPUS"), "mp3": ("MP3", "MPEG_LAYER_III")}


class AudioHeader(NamedTuple):
    """What a media file's header says about its audio and its subtitles."""

    duration: Seconds
    exact: bool  # false if the duration is only an estimate
    subtitles: dict[int, str]  # the language tag of each stream of full subtitles in text, by its index
    has_picture_subtitles: bool


class Audio:
    """A decoded recording: 16-bit PCM in a temporary file, so its length costs no memory. Threads may share it."""

    def __init__(self, pcm_file: IO[bytes]) -> None:
        self._pcm_file, self._lock = pcm_file, threading.Lock()
        self.length = 0  # in samples
        self.damaged: list[Span] = []  # where audio is missing, and silence stands in for it

    @property
    def duration(self) -> Seconds:
        return self.length / SAMPLE_RATE

    def insert_file(self, file: IO[bytes], start: Seconds = 0.0, source: AudioSource = DEFAULT_SOURCE) -> Span:
        """Decode one of a file's audio streams into the recording at `start`, and return the span that it fills.

        Gaps between inserted files are silent.
        """
        _check_duration(start)
        first_byte = self._pcm_file.seek(_SAMPLE_BYTES * round(start * SAMPLE_RATE))
        with stall_timeout() as heartbeat, open_container(file) as container:
            damaged = _decode_into(container, self._pcm_file, start, source, heartbeat)
        last_byte = self._pcm_file.tell()
        if last_byte == first_byte:
            raise BadRecording(Reason.CORRUPT_AUDIO, "no audio could be decoded")
        self.damaged += damaged
        end_sample = last_byte // _SAMPLE_BYTES
        self.length = max(self.length, end_sample)
        return Span(start, end_sample / SAMPLE_RATE)

    def mute(self, span: Span) -> None:
        """Overwrite a span with silence."""
        first, last = (min(round(time * SAMPLE_RATE), self.length) for time in span)
        self._pcm_file.seek(_SAMPLE_BYTES * first)
        for start in range(first, last, _MUTE_CHUNK_SAMPLES):
            self._pcm_file.write(bytes(_SAMPLE_BYTES * min(last - start, _MUTE_CHUNK_SAMPLES)))

    def pcm(self, first: int, last: int) -> np.ndarray:
        """Return samples `first` up to `last` as int16. The range is clipped to the recording."""
        first = max(first, 0)
        with self._lock:
            self._pcm_file.seek(_SAMPLE_BYTES * first)
            return np.frombuffer(self._pcm_file.read(_SAMPLE_BYTES * max(last - first, 0)), np.int16)

    def samples(self, first: int, last: int) -> np.ndarray:
        """Return samples `first` up to `last` as float32 in [-1, 1)."""
        return self.pcm(first, last).astype(np.float32) / FULL_SCALE

    def clip(self, span: Span) -> np.ndarray:
        """Return the samples of a span as float32 in [-1, 1)."""
        return self.samples(round(span.start * SAMPLE_RATE), round(span.end * SAMPLE_RATE))


@contextmanager
def open_container(file: IO[bytes]) -> Iterator[InputContainer]:
    """Open a media file with FFmpeg. Raise `BadRecording` if it is unreadable or has no audio stream."""
    try:
        if not file.read(1):
            raise BadRecording(Reason.CORRUPT_AUDIO, "the file is empty")
        file.seek(0)
        options = {"format_whitelist": _ALLOWED_FORMATS}
        container = av.open(file, "r", container_options=options)
    except (av.FFmpegError, OSError) as error:
        # A corrupt file can cause a seek to before its start (EINVAL). Any other OSError is the storage's fault.
        if not isinstance(error, av.FFmpegError) and error.errno != errno.EINVAL:
            raise
        raise BadRecording(Reason.CORRUPT_AUDIO, f"not a media file that can be read: {error.strerror}") from error
    with container:
        if not container.streams.audio:
            raise BadRecording(Reason.NO_AUDIO, "the file has no audio stream")
        yield container


def main_stream(container: InputContainer) -> av.AudioStream:
    """Return the audio stream that is marked as the default, or else the first."""
    streams = container.streams.audio
    return next((stream for stream in streams if stream.disposition & Disposition.default), streams[0])


def first_sample_time(container: InputContainer) -> Seconds:
    """Return the time, on the file's own clock, at which its default audio stream starts."""
    stream = main_stream(container)
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _check_duration(duration: Seconds) -> None:
    if duration > MAX_HOURS * 3600:
        raise BadRecording(Reason.TOO_LARGE, f"the audio is over the limit of {MAX_HOURS} hours: split it")


def read_header(path: str) -> AudioHeader:
    """Read a media file's header without decoding it. Raise `BadRecording` if it is unreadable or too long."""
    with stall_timeout(), storage.open_to_read(path) as file, open_container(file) as container:
        stream = main_stream(container)
        stream_duration = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
        duration = max(stream_duration or (container.duration or 0) / av.time_base, 0.0)
        # In a file with video, the container's duration may be that of the video.
        is_audio_duration = bool(stream_duration) or not container.streams.video
        exact = is_audio_duration and container.format.name not in _ESTIMATED_DURATION_FORMATS
        streams = [each for each in container.streams.subtitles if not each.disposition & Disposition.forced]
        subtitles = {each.index: each.language or "" for each in streams if each.codec_context and each.codec.text_sub}
    _check_duration(duration if exact else 0)
    return AudioHeader(duration, exact, subtitles, has_picture_subtitles=len(streams) > len(subtitles))


def _without_nans(frame: av.AudioFrame) -> av.AudioFrame:
    """Return a frame with zeros for any samples that are not finite, which would silence a resampler for good."""
    samples = frame.to_ndarray()
    if np.isfinite(samples).all():
        return frame
    finite = av.AudioFrame.from_ndarray(
        np.nan_to_num(samples, posinf=0, neginf=0), frame.format.name, frame.layout.name
    )
    finite.sample_rate, finite.pts, finite.time_base = frame.sample_rate, frame.pts, frame.time_base
    return finite


def decode_frames(container: InputContainer, index: int | None) -> Iterator[av.AudioFrame]:
    """Yield every frame that decodes, of the audio stream with this index or else of the default one.

    A corrupt packet is skipped, and a corrupt container ends the stream early.
    """
    stream = next((each for each in container.streams.audio if each.index == index), main_stream(container))
    stores_floats = bool(stream.codec_context) and stream.codec_context.name.startswith("pcm_f")
    try:
        for packet in container.demux(stream):
            try:
                yield from map(_without_nans, stream.decode(packet)) if stores_floats else stream.decode(packet)
            except av.FFmpegError:
                continue
    except av.FFmpegError:
        return


def _decode_into(
    container: InputContainer,
    pcm_file: IO[bytes],
    position: Seconds,
    source: AudioSource,
    heartbeat: Callable[[], object],
) -> list[Span]:
    """Append a container's audio to `pcm_file`, which stands at `position`. Return the spans of missing audio."""
    damaged: list[Span] = []
    channel = source.channel
    resampler: av.AudioResampler | None = None
    frame_format: tuple[str, str, int] | None = None
    origin = None  # the stream's timestamp at time zero of the recording

    def write(frame: av.AudioFrame | None) -> None:
        """Resample a frame and write it. None flushes the resampler."""
        if not resampler:
            return
        for block in resampler.resample(frame):
            pcm_file.write(block.to_ndarray()[channel or 0].tobytes())
            heartbeat()

    for frame in decode_frames(container, source.stream):
        gap = 0.0
        if frame.time is not None:
            origin = frame.time - position if origin is None else origin
            gap = frame.time - origin - position
        previous_format = frame_format
        frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        if frame_format != previous_format or gap > _MAX_JITTER_SECONDS:
            write(None)
            if channel is not None and not 0 <= channel < frame.layout.nb_channels:
                raise BadRecording(Reason.NO_AUDIO, f"the file has no channel {channel}")
            layout = "mono" if channel is None else frame.layout
            resampler = av.AudioResampler("s16p", layout, SAMPLE_RATE, frame_size=SAMPLE_RATE)
        if gap > _MAX_JITTER_SECONDS:
            damaged.append(Span(position, position + gap))
            position += gap
            _check_duration(position)
            # Silence stands in for what is missing, so that later speech keeps its time in the source.
            pcm_file.seek(_SAMPLE_BYTES * round(position * SAMPLE_RATE))
        position += frame.samples / frame.sample_rate
        _check_duration(position)
        frame.pts = None
        write(frame)
    write(None)
    return damaged


@contextmanager
def decode(path: str) -> Iterator[Audio]:
    """Decode a file's default audio stream for the duration of a `with` block. Time zero is its first sample."""
    with tempfile.TemporaryFile() as pcm_file, storage.open_to_read(path) as file:
        audio = Audio(pcm_file)
        audio.insert_file(file)
        yield audio


def encode(pcm: np.ndarray, codec: str) -> bytes:
    """Encode 16 kHz samples as a `flac`, `opus` or `mp3` file, and return its bytes."""
    file = io.BytesIO()
    container, subtype = _CODECS[codec]
    soundfile.write(file, pcm, SAMPLE_RATE, format=container, subtype=subtype)
    return file.getvalue()
