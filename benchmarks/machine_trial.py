"""Copy a trial without its captions, or with a recogniser's transcripts as automatic captions in their place."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from timing import SHARED

import owsmith

sys.path.insert(0, str(SHARED / "trial"))
import make

_AUDIO_SUFFIXES = (".webm", ".opus", ".m4a")


def without_captions(trial: Path, out: Path, conditions: list[str], limit: int | None) -> dict[Path, str]:
    """Copy the recordings of some conditions, or of all, and return the language of each audio file."""
    everything = json.loads((trial / "truth.json").read_bytes())
    names = [name for name, video in everything.items() if video["condition"] in conditions or not conditions]
    truth, languages = {name: everything[name] for name in names[:limit]}, {}
    (out / "raw").mkdir(parents=True)
    for name, video in truth.items():
        video.pop("translations", None)
        video["units"] = [[*unit[:4], True] for unit in video["units"]]  # so that the yield is a share of all speech
        audio = next(path for path in (trial / "raw").glob(f"{name}.*") if path.suffix in _AUDIO_SUFFIXES)
        languages[Path(shutil.copy(audio, out / "raw"))] = video["language"]
        info = json.loads((trial / "raw" / f"{name}.info.json").read_bytes())
        (out / "raw" / f"{name}.info.json").write_text(json.dumps(info | {"subtitles": {}}))
    (out / "truth.json").write_text(json.dumps(truth))
    return languages


def add_automatic_captions(languages: dict[Path, str], model: str) -> None:
    """Write a model's transcript beside each audio file, and mark it as automatic in the metadata."""
    recogniser = owsmith.Recogniser(model)
    for audio, language in languages.items():
        decoding = owsmith.Decoding(language=language, temperatures=(0.0,))
        (transcript,) = recogniser.transcribe([make.read_audio(audio)], decoding)
        cues = [make.Cue(segment.start, segment.end, segment.text, []) for segment in transcript.segments]
        audio.with_suffix(f".{language}.vtt").write_text(make.render(cues, "vtt"), encoding="utf-8")
        info = audio.with_suffix(".info.json")
        automatic = {"automatic_captions": {language: [{"ext": "vtt"}]}}
        info.write_text(json.dumps(json.loads(info.read_bytes()) | automatic))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", help="the recogniser; without one, the copy has no captions")
    parser.add_argument("--conditions", nargs="+", default=[])
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    copied = without_captions(arguments.trial, arguments.out, arguments.conditions, arguments.limit)
    if arguments.model:
        add_automatic_captions(copied, arguments.model)
