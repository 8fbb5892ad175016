"""Time `owsmith align` on a long recording, beside torchaudio's forced alignment with wav2vec2-base."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from speech import chapters
from timing import OWSMITH, hardware, timed

from owsmith.schemas.units import SAMPLE_RATE

CHUNK_SECONDS = 15  # attention is quadratic, so torchaudio's users cut long audio
LETTER_MARGIN_SECONDS = 0.2


def align_with_torchaudio(audio: Path, text: Path, out: Path) -> None:
    """Write each word's start. One lattice for an hour would need 10 GB, so each line, a chapter, is aligned alone."""
    import torch
    import torchaudio
    import transformers
    from torchaudio.models.wav2vec2.utils import import_huggingface_model

    import owsmith
    from owsmith.models import hub

    folder = hub.fetch(owsmith.load_recipe().measure.aligner)
    model = import_huggingface_model(transformers.Wav2Vec2ForCTC.from_pretrained(folder)).eval()
    vocabulary, samples = json.loads((folder / "vocab.json").read_bytes()), soundfile.read(audio, dtype="float32")[0]
    edges, starts = json.loads(text.with_suffix(".edges").read_bytes()), []
    for line, first, end in zip(text.read_text().splitlines(), edges, edges[1:], strict=False):
        with torch.inference_mode():
            chunks = torch.from_numpy(samples[first : end + 80]).unfold(0, 400, 320)
            clips = [
                torch.cat([chunk[:, :320].flatten(), chunk[-1, 320:]]) for chunk in chunks.split(50 * CHUNK_SECONDS)
            ]
            emissions = torch.cat([model(clip[None])[0] for clip in clips], dim=1).log_softmax(-1)
        letters = "|" + line.replace(" ", "|")
        path, scores = torchaudio.functional.forced_align(
            emissions, torch.tensor([[vocabulary[c] for c in letters[1:]]])
        )
        spans = torchaudio.functional.merge_tokens(path[0], scores[0])
        starts += [
            first / SAMPLE_RATE + span.start / 50 for span, before in zip(spans, letters, strict=False) if before == "|"
        ]
    out.write_text(json.dumps(starts))


def compare(folder: Path, seed: int, minutes: float) -> None:
    speech = chapters(seed, minutes)
    audio, text = folder / "talk.flac", folder / "talk.txt"
    soundfile.write(audio, np.concatenate([chapter.samples for chapter in speech]), SAMPLE_RATE)
    text.write_text("\n".join(chapter.text for chapter in speech))
    edges = np.cumsum([0, *(len(chapter.samples) for chapter in speech)])
    text.with_suffix(".edges").write_text(json.dumps(edges.tolist()))
    seconds = edges[-1] / SAMPLE_RATE
    print(f"{seconds / 60:.0f} min, {len(text.read_text().split())} words")
    ours = timed(*OWSMITH, "align", audio, text, "--out", folder / "ours.json")
    print("owsmith:", ours.against(seconds), flush=True)
    theirs = timed(sys.executable, __file__, "--torchaudio", audio, text, folder / "theirs.json")
    print(f"torchaudio: {theirs.against(seconds)}; {theirs.seconds / ours.seconds:.1f} times as long")
    starts = [word["start"] for word in json.loads((folder / "ours.json").read_bytes())["words"]]
    other_starts = json.loads((folder / "theirs.json").read_bytes())
    print(f"owsmith timed {len(starts)} words, and torchaudio {len(other_starts)}")
    if len(starts) == len(other_starts):
        lead = np.subtract(other_starts, starts)
        close = np.mean(abs(lead) <= LETTER_MARGIN_SECONDS)
        print(f"Its starts are a median of {1000 * np.median(lead):.0f} ms earlier; {close:.1%} are within 0.2 s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--torchaudio", nargs=3, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.torchaudio:
        align_with_torchaudio(*arguments.torchaudio)
    else:
        print(hardware())
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), arguments.seed, arguments.minutes)
