"""Choose the audio stream, or the channel, that matches a recording's captions."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from owsmith.io.audio_sources import other_sources
from owsmith.pipeline.ingest.archives import UnpackedFiles, open_location
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.recording import AudioLocation, AudioSource, Recording

_GOOD_MATCH = 0.8  # with this share of the text found in the default mix, nothing else is tried
_MIN_GAIN = 0.15  # by which another source must match more of it


def _matching_share(evidence: Evidence) -> float:
    """Return the share of the captions' text that the aligner finds in the audio."""
    lines = () if evidence.captions.subtitle_language else evidence.captions.lines
    matching = sum(len(line.text) for line in lines if line.alignment and line.alignment.is_mostly_right)
    return matching / max(sum(len(line.text) for line in lines), 1)


def _other_sources(recording: Recording, files: UnpackedFiles) -> list[AudioSource]:
    """Return what else could be decoded of a recording, judging by its first file."""
    location = recording.parts[0].audio if recording.parts else AudioLocation(recording.path)
    if location.channel is not None or location.kind == "command":  # the manifest has chosen
        return []
    with suppress(BadRecording), open_location(location, files) as file:
        return other_sources(file, {recording.language, *(track.language for track in recording.tracks)})
    return []


def measure_best_source(
    recording: Recording, files: UnpackedFiles, measure: Callable[[Recording], Evidence]
) -> Evidence:
    """Measure a recording's default mix or, if another stream or one channel matches the captions better, that."""
    best = measure(recording)
    for source in _other_sources(recording, files) if _matching_share(best) < _GOOD_MATCH else ():
        with suppress(BadRecording):
            evidence = measure(replace(recording, source=source))
            if _matching_share(evidence) >= _matching_share(best) + _MIN_GAIN:
                best = evidence
        if _matching_share(best) >= _GOOD_MATCH:
            break
    return best
