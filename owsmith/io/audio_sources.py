"""List the streams and the channels of a media file that may hold other speech than its default mix does."""

from collections.abc import Callable
from typing import IO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from owsmith.io.audio import decode_frames, main_stream, open_container
from owsmith.io.watchdog import stall_timeout
from owsmith.language.codes import UNDETERMINED, to_iso639_3
from owsmith.schemas.recording import AudioSource

_MAX_OTHER_STREAMS = 4
_MAX_CORRELATION = 0.5  # of two channels that are worth trying apart
_MIN_ENERGY_RATIO = 1e-4  # a channel under this is silent, and the mix is just the other one
_PROBE_RATE = 4000
_NOT_MAIN_SPEECH = Disposition.comment | Disposition.visual_impaired


def _channels_differ(container: InputContainer, heartbeat: Callable[[], object]) -> bool:
    """Return whether the default stream's first two channels are unrelated, or cancel."""
    stream = main_stream(container)
    if not stream.codec_context or stream.codec_context.channels != 2:
        return False
    products, resampler = np.zeros((2, 2)), av.AudioResampler("fltp", "stereo", _PROBE_RATE, frame_size=_PROBE_RATE)
    try:
        for frame in decode_frames(container, None):
            heartbeat()
            frame.pts = None
            for block in resampler.resample(frame):
                products += (samples := block.to_ndarray()) @ samples.T
    except ValueError:  # the format changed in mid-stream, so what came before decides
        pass
    left, right = products.diagonal()
    are_both_heard = min(left, right) > _MIN_ENERGY_RATIO * max(left, right)
    return bool(are_both_heard and products[0, 1] < _MAX_CORRELATION * np.sqrt(left * right))


def other_sources(file: IO[bytes], languages: set[str]) -> list[AudioSource]:
    """Return a file's other audio streams and, if they differ, its two channels.

    Streams that are tagged with one of `languages` come first, and then those with no tag.
    """
    with stall_timeout() as heartbeat, open_container(file) as container:
        default = main_stream(container)
        streams = [each for each in container.streams.audio if each.index != default.index]
        tags = {each.index: to_iso639_3(each.language) for each in streams if not each.disposition & _NOT_MAIN_SPEECH}
        indices = sorted(tags, key=lambda index: (tags[index] not in languages, tags[index] != UNDETERMINED))
        sources = [AudioSource(index) for index in indices[:_MAX_OTHER_STREAMS]]
        return sources + [AudioSource(None, channel) for channel in (0, 1)] * bool(
            _channels_differ(container, heartbeat)
        )
