"""A row's audio as samples."""

import tempfile

import numpy as np
import soundfile

from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import FULL_SCALE, SAMPLE_RATE, WINDOW_SAMPLES


def read_clip(row: Row) -> np.ndarray | None:
    """In 16 bits. None if the audio is damaged, or longer than a window."""
    # From memory, libsndfile would call back into Python for every few kilobytes, and threads would queue for it.
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write((row["audio"] or {}).get("bytes") or b"")
        file.seek(0)
        try:
            with soundfile.SoundFile(file.fileno(), closefd=False) as clip:
                if (clip.samplerate, clip.channels) != (SAMPLE_RATE, 1):
                    raise UserError(f"The audio of {row['id']} is not 16 kHz mono: run `owsmith build` on the corpus.")
                if not 0 < clip.frames <= WINDOW_SAMPLES:
                    return None
                samples = clip.read(dtype="float32")  # asked for integers, it would not scale a WAV file of floats
        except soundfile.SoundFileError:
            return None
    return np.nan_to_num(samples * FULL_SCALE, copy=False).clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
