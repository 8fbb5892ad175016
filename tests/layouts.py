"""The demo's speech, written as other corpora are: by the owning library where there is one."""

import io
import itertools
import json
import tarfile
from functools import cache
from typing import NamedTuple

import datasets
import kaldiio
import lhotse
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from support import load_audio
from youtube import sample

import owsmith

GERMAN = [
    "In einer klaren Nacht sieht man ein paar tausend Sterne.",
    "Ihr Licht brach auf, lange bevor wir geboren wurden.",
    "Gib deinen Augen eine halbe Stunde, um sich an das Dunkel zu gewöhnen.",
    "Suche dann ein blasses Band, das über den ganzen Himmel zieht.",
    "Das ist unsere eigene Galaxie, die wir von innen sehen.",
]


class Said(NamedTuple):
    text: str
    start: float
    end: float
    samples: np.ndarray


@cache
def speech(name="stars"):
    """Return a recording's samples, and its sentences cut in the middle of their pauses."""
    audio, cues = load_audio(sample(name, ".webm")), owsmith.read_captions(sample(name, ".vtt", ".srt")).cues
    middles = [round((before.span.end + after.span.start) / 2, 2) for before, after in itertools.pairwise(cues)]
    edges = [0.0, *middles, len(audio) // 160 / 100]
    spans = zip(cues, edges, edges[1:], strict=False)
    return audio, [Said(cue.text, a, b, audio[round(a * 16_000) : round(b * 16_000)]) for cue, a, b in spans]


def encoded(samples, kind="WAV"):
    soundfile.write(file := io.BytesIO(), samples, 16_000, format=kind)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = encoded(content, path.suffix[1:].upper())
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def lines(entries):
    return "".join(
        f"{entry if isinstance(entry, str) else json.dumps(entry, ensure_ascii=False)}\n" for entry in entries
    )


def yodas_id(video, number, said):
    return f"{video}-{number:05}-{round(100 * said.start):08}-{round(100 * said.end):08}"


def yodas1(folder):
    said = {yodas_id("y-one", number, each): each for number, each in enumerate(speech()[1])}
    write(folder / "en000/text/00000000.txt", lines(f"{key} {each.text}" for key, each in said.items()))
    write_tar(
        folder / "en000/audio/00000000.tar.gz", {f"./{key}.wav": encoded(said[key].samples) for key in reversed(said)}
    )


def yodas2(folder, videos=(("y-two", "stars"),)):
    texts = {key: {yodas_id(key, n, each): each.text for n, each in enumerate(speech(name)[1])} for key, name in videos}
    write(folder / "en100/text/00000003.json", json.dumps([{"audio_id": key, "text": texts[key]} for key in texts]))
    write(folder / "en100/duration/00000003.txt", lines(f"{key} {speech(name)[1][-1].end}" for key, name in videos))
    members = {f"{key}.wav": encoded(speech(name)[0]) for key, name in reversed(videos)}
    return write_tar(folder / "en100/audio/00000003.tar.gz", members)


def yodas3(folder):
    said = [{"start": 1000 * x.start, "duration": 1000 * (x.end - x.start), "text": x.text} for x in speech()[1]]
    write_tar(folder / "en/audio/0000.tar", {"y3.json": b"{}", "y3.webm": sample("stars", ".webm").read_bytes()})
    (folder / "en/metadata").mkdir()
    pq.write_table(pa.table({"id": ["y3"], "transcript": [json.dumps(said)]}), folder / "en/metadata/0000.parquet")


def librispeech(folder, chapter="19-198", leave_out=None):
    home = folder / "train-clean-100" / chapter.replace("-", "/")
    said = {f"{chapter}-{number:04}": each for number, each in enumerate(speech()[1]) if number != leave_out}
    write(home / f"{chapter}.trans.txt", lines(f"{key} {each.text}" for key, each in said.items()))
    for key, each in said.items():
        write(home / f"{key}.flac", each.samples)


def lhotse_cuts(folder, name, samples=None, channel=0, translated=False):
    recording = lhotse.Recording.from_file(
        write(folder / f"wavs/{name}.wav", speech()[0] if samples is None else samples)
    )
    supervisions = [
        lhotse.SupervisionSegment(
            f"{name}_{number}", name, each.start, round(each.end - each.start, 2), channel, each.text, "en", "anna",
            custom={"translated_text": {"de": GERMAN[number]}} if translated and number != 2 else None,
        )
        for number, each in enumerate(speech()[1])
    ]  # fmt: skip
    return lhotse.RecordingSet([recording]), lhotse.SupervisionSet(supervisions)


def lhotse_pair(folder):
    other = np.resize(speech("bread")[0], len(speech()[0]))
    recordings, supervisions = lhotse_cuts(
        folder, "call", np.stack([other, speech()[0]], 1), channel=1, translated=True
    )
    recordings.to_file(folder / "calls_recordings_all.jsonl.gz")
    supervisions.to_file(folder / "calls_supervisions_all.jsonl.gz")


def lhotse_trimmed(folder):
    lhotse.CutSet.from_manifests(*lhotse_cuts(folder, "cuts")).trim_to_supervisions().to_file(folder / "cuts.jsonl.gz")


def lhotse_shar(folder, scratch):
    librispeech(scratch, "20-205")
    manifests = lhotse.recipes.prepare_librispeech(scratch, dataset_parts="train-clean-100")["train-clean-100"]
    folder.mkdir()
    cuts = lhotse.CutSet.from_manifests(manifests["recordings"], manifests["supervisions"])
    cuts.sort_by_recording_id().to_shar(folder, {"recording": "flac"}, shard_size=3)


def kaldi(folder):
    lhotse.kaldi.export_to_kaldi(*lhotse_cuts(folder, "kaldi"), folder / "data/all")


def owsm_dump(folder):
    """Write a dump as ESPnet's recipe does: an archive with a FLAC for each utterance, repeated for each task."""
    audio, said = speech()
    tables, clips = {"text": {}, "text.ctc": {}, "text.prev": {}}, {}
    for window, task in ((slice(0, 2), "asr"), (slice(0, 2), "st_deu"), (slice(2, 5), "st_deu")):
        start, end = said[window][0].start, said[window][-1].end
        key = f"owsm_{round(1000 * start):09}_{round(1000 * end):09}_eng_{task}"
        texts = zip(
            said[window], GERMAN[window] if task != "asr" else [each.text for each in said[window]], strict=True
        )
        timed = "".join(f"<{each.start - start:.2f}> {text}<{each.end - start:.2f}>" for each, text in texts)
        tables["text"][key] = f"<eng><{task}>{timed}"
        tables["text.ctc"][key] = " ".join(each.text for each in said[window])
        tables["text.prev"][key] = "earlier words" if start else "<na>"
        clips[key] = audio[round(start * 16_000) : round(end * 16_000)], 16_000
    folder.mkdir()
    as_flac = {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}
    kaldiio.save_ark(str(folder / "data.ark"), clips, str(folder / "wav.scp"), **as_flac)
    for name, table in tables.items():
        write(folder / name, lines(f"{key} {text}" for key, text in table.items()))


def nemo(folder):
    write(folder / "wavs/nemo.wav", speech()[0])
    entries = [{"offset": x.start, "duration": x.end - x.start, "text": x.text} for x in speech()[1]]
    write(folder / "manifest.json", lines({"audio_filepath": "wavs/nemo.wav"} | entry for entry in entries))


def hugging_face(folder):
    said = speech()[1]
    clips = [{"bytes": encoded(each.samples, "FLAC"), "path": f"21-300-{n:04}.flac"} for n, each in enumerate(said)]
    table = {"audio": clips, "text": [each.text for each in said], "speaker_id": [21] * len(said)}
    write(folder / "README.md", "---\nlanguage:\n- en\nlicense:\n- cc-by-4.0\nsize: 1\n---\n# Card")
    dataset = datasets.Dataset.from_dict(table).cast_column("audio", datasets.Audio(decode=False))
    dataset.to_parquet(folder / "data/train-00000-of-00001.parquet", batch_size=3)


def common_voice(folder):
    clips = {f"common_voice_en_{number}.mp3": each for number, each in enumerate(speech()[1])}
    rows = [f"voice\t{name}\t{each.text}\t2\t0\t\t\t\ten\t" for name, each in clips.items()]
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tlocale\tsegment"
    for name, chosen in (("validated", rows[:4]), ("train", rows[:2]), ("test", rows[3:4]), ("invalidated", rows[4:])):
        write(folder / f"en/{name}.tsv", lines([header, *chosen]))
    for name, each in clips.items():
        write(folder / "en/clips" / name, each.samples)
    covost = f"common_voice_en_0.mp3\t{speech()[1][0].text}\t{GERMAN[0]}\tvoice"
    write(folder / "en/covost_v2.en_de.train.tsv", lines(["path\tsentence\ttranslation\tclient_id", covost]))
