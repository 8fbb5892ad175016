"""Read the text subtitle streams inside a media file, such as an MKV or an MP4."""

from collections.abc import Collection

import av
import pysubs2
from av.subtitles.subtitle import AssSubtitle

from owsmith.io import storage
from owsmith.io.audio import first_sample_time, open_container
from owsmith.io.watchdog import stall_timeout
from owsmith.schemas.recording import Cue, Span

_FIELDS_BEFORE_TEXT = 8  # FFmpeg decodes every text format to an event of ASS
_NAME_FIELD = 3


def read_subtitle_streams(path: str, indices: Collection[int]) -> dict[int, list[Cue]]:
    """Return the cues of some streams, by index, timed from the first sample of the audio. Damage ends them early."""
    cues: dict[int, list[Cue]] = {index: [] for index in indices}
    with stall_timeout() as heartbeat, storage.open_to_read(path) as file, open_container(file) as container:
        origin = first_sample_time(container)
        try:
            for packet in container.demux([container.streams[index] for index in indices]):
                heartbeat()
                if packet.pts is None or not packet.stream:
                    continue
                start = float(packet.pts * packet.time_base) - origin
                span = Span(start, start + float((packet.duration or 0) * packet.time_base))
                for subtitle in (each for each in packet.decode() if isinstance(each, AssSubtitle)):
                    *fields, text = subtitle.ass.decode(errors="replace").split(",", _FIELDS_BEFORE_TEXT)
                    cue = Cue(pysubs2.SSAEvent(text=text).plaintext, span, speaker=fields[_NAME_FIELD])
                    cues[packet.stream.index].append(cue)
        except av.FFmpegError:
            pass
    return cues
