#!/usr/bin/env -S uv run --script
# /// script
# dependencies = ["av", "huggingface-hub", "numpy", "piper-tts"]
# ///
"""Make the demo's sample in owsmith/sample: our own text in Piper's public-domain voices, with planted faults.

The voices are those trained on LJ Speech and on two LibriVox readers. Piper is a tool here and no part of owsmith.
"""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper_tts import PiperVoice, SynthesisConfig

SAMPLE = Path(__file__).resolve().parent.parent / "owsmith" / "sample"
RATE = 22_050
CC_BY = "Creative Commons Attribution license (reuse allowed)"
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}

BREAD = """Good bread needs flour, water, salt and a great deal of patience.
Mix them in the evening and cover the bowl with a damp cloth.
By morning the dough will have grown to twice its size.
Fold it gently, so that the air stays inside.
Heat the oven for 45 minutes before the loaf goes in.
When the crust is dark, knock on the bottom and listen.
A hollow sound means that it is done.
Let it cool before you cut the first slice."""
TIDES = """Twice a day the sea climbs the beach and slides away again.
The moon pulls hardest on the water that is nearest to it.
When the sun lines up with the moon, the tides grow larger.
Fishermen have known this for thousands of years.
In a narrow bay the water may rise as high as a house.
At low tide the rock pools are full of small creatures.
Crabs hide under the weed until the waves come back.
Always check the tables before you walk out on the sand.
The water returns much faster than most people expect."""
BICYCLE = """Today we are going to mend a flat tire.
First turn the bicycle over and take off the wheel.
Pull out the tube and pump in a little air.
Hold it under water and look for the bubbles.
Dry the spot, then press the patch down firmly.
The whole repair costs about $3 and takes 10 minutes."""
STARS = """On a clear night you can see a few thousand stars.
Their light set out long before any of us were born.
Give your eyes half an hour to get used to the dark.
Then look for a pale band that crosses the whole sky.
That is our own galaxy, seen from the inside."""
GARDEN = """Plant your beans when the last frost has passed.
They like warm soil and something tall to climb.
Water them early, before the day gets hot.
Pick the pods while they are young and tender."""
RIVER = """A river starts as a trickle high in the hills.
It gathers strength from every stream that joins it.
Near the coast it slows down and drops its mud."""


@dataclass(frozen=True)
class Reading:
    """Holds synthesised speech and its cues, each as (start, end, text)."""

    audio: np.ndarray
    cues: list[tuple[float, float, str]]

    def later(self, seconds: float) -> Reading:
        """Return a copy with the cues delayed."""
        return replace(self, cues=[(start + seconds, end + seconds, text) for start, end, text in self.cues])

    def reworded(self, changes: dict[int, str]) -> Reading:
        """Return a copy with new text for some cues. `{}` stands for the old text, and an empty cue is left out."""
        cues = [(start, end, changes.get(n, "{}").format(text)) for n, (start, end, text) in enumerate(self.cues)]
        return replace(self, cues=[cue for cue in cues if cue[2]])


def read_aloud(text: str, voice_name: str) -> Reading:
    """Synthesise a text with Piper, with one cue for each line."""
    model, _ = (hf_hub_download("rhasspy/piper-voices", VOICES[voice_name] + suffix) for suffix in ("", ".json"))
    voice, pause = PiperVoice.load(model), np.zeros(RATE // 3, np.float32)
    parts, cues = [pause], []
    for line in text.splitlines():
        start = sum(map(len, parts)) / RATE
        chunks = voice.synthesize(line.replace("$3", "three dollars"), SynthesisConfig(volume=0.5))
        parts += [*(chunk.audio_float_array for chunk in chunks), pause]
        cues.append((start, sum(map(len, parts[:-1])) / RATE, line))
    return Reading(np.concatenate(parts), cues)


def timestamp(seconds: float, decimal_mark: str) -> str:
    return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", decimal_mark)


def save(reading: Reading, title: str, channel: str, captions: str, license: str | None = CC_BY) -> Path:
    """Write the audio, captions and info.json as yt-dlp names them, and return the audio's path."""
    identifier = title.lower().replace(" ", "-")
    stem = f"{title} [{identifier}]"
    with av.open(str(path := SAMPLE / f"{stem}.webm"), "w") as file:
        stream = file.add_stream("libopus", rate=48_000, layout="mono", bit_rate=32_000)
        frame = av.AudioFrame.from_ndarray(reading.audio[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux(stream.encode(frame) + stream.encode(None))
    decimal_mark, header = (",", "") if captions.endswith("srt") else (".", "WEBVTT\n\n")
    blocks = [
        f"{n}\n{timestamp(a, decimal_mark)} --> {timestamp(b, decimal_mark)}\n{text}\n"
        for n, (a, b, text) in enumerate(reading.cues, 1)
    ]
    (SAMPLE / f"{stem}.{captions}").write_text(header + "\n".join(blocks), encoding="utf-8")
    metadata = {
        "id": identifier,
        "title": title,
        "channel": f"Synthetic voice ({channel})",
        "channel_id": channel,
        "duration": round(len(reading.audio) / RATE),
        "license": license,
        "webpage_url": f"https://example.com/{identifier}",
    }
    (SAMPLE / f"{stem}.info.json").write_text(json.dumps(metadata, indent=1) + "\n", encoding="utf-8")
    return path


def main() -> None:
    shutil.rmtree(SAMPLE, ignore_errors=True)
    SAMPLE.mkdir()
    bread = read_aloud(BREAD, "ljspeech")
    save(bread, "Bread", "kitchen", "en.vtt")
    excerpt = Reading(bread.audio[round(bread.cues[2][0] * RATE) :], bread.later(-bread.cues[2][0]).cues[2:])
    save(excerpt, "Bread again", "mirror", "en.srt")
    faults = {2: "Please remember to subscribe and to ring the little bell.", 6: ""}
    save(read_aloud(TIDES, "john").reworded(faults), "Tides", "coast", "en-US.vtt")
    decorations = {0: "NARRATOR: {}", 1: "<i>{}</i>", 2: "- {} [hissing]", 4: "&gt;&gt; {}"}
    save(read_aloud(BICYCLE, "cori").reworded(decorations).later(7.0), "Bicycle", "workshop", "en-GB.srt")
    save(read_aloud(STARS, "john"), "Stars", "sky", "de.vtt")
    save(read_aloud(GARDEN, "cori"), "Beans", "garden", "en.vtt", license=None)
    broken = save(read_aloud(RIVER, "ljspeech"), "River", "coast", "en.vtt")
    broken.write_bytes(bytes(2000))


if __name__ == "__main__":
    main()
