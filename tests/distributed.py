"""Write five sentences, by default the demo's, as well-known corpora are distributed.

Each writer names the source of its layout.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from layouts import GERMAN, encoded, lines, speech, write, write_tar

SAID = speech()[1]


def whole(said):
    return np.concatenate([each.samples for each in said])


def tabbed(*cells):
    return "\t".join(map(str, cells))


def emilia(folder, said=SAID, pack=write_tar):
    """As in Lhotse's recipe for Emilia, and the tars of amphion/Emilia-Dataset."""
    key = "EN_B00000_S00000_W000029"
    row = {"id": key, "wav": f"EN_B00000/EN_B00000_S00000/mp3/{key}.mp3", "text": f" {said[0].text}"}
    row |= {"duration": said[0].end, "speaker": "EN_B00000_S00000", "language": "en", "dnsmos": 3.37}
    members = {f"{key}.json": json.dumps(row).encode(), f"{key}.mp3": encoded(said[0].samples, "MP3")}
    pack(folder / "EN-B000000.tar", members)


def unpack(path, members):
    for name, content in members.items():
        write(path.with_suffix("") / name, content)


def emilia_yodas(folder, said=SAID):
    """Unpacked, as F5-TTS's prepare_emilia_v2.py reads it."""
    key = "EN_tKvmUvxYZXI_W000006"
    row = {"text": f" {said[0].text}", "duration": said[0].end, "speaker": "EN_tKvmUvxYZXI_SPEAKER_00"}
    row |= {"language": "en", "dnsmos": 3.37, "phone_count": 40, "_id": key}
    members = {f"{key}.json": json.dumps(row).encode(), f"{key}.mp3": encoded(said[0].samples, "MP3")}
    unpack(folder / "EN-B000000.tar", members)


def webdataset(folder, said=SAID):
    write_tar(
        folder / "shard-000.tar",
        {"a/one.npy": b"x", "a/one.flac": encoded(said[0].samples, "FLAC"), "a/one.txt": said[0].text.encode()},
    )


def mls(folder, said=SAID):
    """As in Lhotse's recipe for MLS."""
    write(folder / "mls_english/dev/transcripts.txt", lines([tabbed("4800_10003_000000", said[0].text)]))
    write(folder / "mls_english/dev/audio/4800/10003/4800_10003_000000.flac", said[0].samples)


def fleurs(folder, said=SAID):
    """As in Lhotse's recipe for FLEURS, with the audio packed as google/fleurs has it."""
    text, _, _, samples = said[0]
    letters = " ".join("|".join(text.lower().split())) + " |"
    row = tabbed(903, "1003119935936341070.wav", text, text.lower(), letters, len(samples), "FEMALE")
    write(folder / "data/en_us/test.tsv", lines([row]))
    write_tar(folder / "data/en_us/audio/test.tar.gz", {"test/1003119935936341070.wav": encoded(samples)})


def voxpopuli(folder, said=SAID):
    """As voxpopuli/get_asr_data.py writes it."""
    name = "20180314-0900-PLENARY-13-en_20180314-16:42:26_5"
    header = tabbed("id", "raw_text", "normalized_text", "speaker_id", "split", "gender")
    write(
        folder / "transcribed_data/en/asr_train.tsv",
        lines([header, tabbed(name, said[0].text, "x", None, "train", "")]),
    )
    write(folder / f"transcribed_data/en/2018/{name}.ogg", said[0].samples)


def gigaspeech(folder, said=SAID):
    """As in Lhotse's recipe for GigaSpeech."""
    segments = [
        {
            "sid": f"POD1_S{n:07}",
            "speaker": "N/A",
            "begin_time": each.start,
            "end_time": each.end,
            "subsets": ["{TEST}"],
        }
        | {"text_raw": "", "text_tn": each.text.upper().replace(",", " <COMMA>").replace(".", " <PERIOD>")}
        for n, each in enumerate(said)
    ]
    audio = {"title": "Stars", "url": "https://example.org/1", "path": "audio/podcast/P0001/POD1.flac", "aid": "POD1"}
    audios = [audio | {"duration": said[-1].end, "segments": segments}]
    write(
        folder / "GigaSpeech.json", json.dumps({"dataset": "GigaSpeech", "language": "EN", "audios": audios}, indent=1)
    )
    write(folder / audio["path"], whole(said))


def peoples_speech(folder, said=SAID):
    """As in Lhotse's recipe for The People's Speech, with the audio still in its tar."""
    name = "stars_SLASH_stars_DOT_mp3_00000.flac"
    data = {"duration_ms": [round(1000 * said[0].end)], "label": [said[0].text], "name": [name]}
    write(
        folder / "train/clean.json",
        lines([{"audio_document_id": "s.mp3", "identifier": "stars", "training_data": data}]),
    )
    write_tar(folder / "train/clean/clean_000000.tar", {name: encoded(said[0].samples, "FLAC")})


def peoples_speech_parquet(folder, said=SAID):
    """With the columns and the ids of MLCommons/peoples_speech."""
    name = "Forum2016_SLASH_forum_DOT_mp3_00007.flac"
    row = {"id": name, "audio": {"bytes": encoded(said[0].samples, "FLAC"), "path": name}}
    row |= {"duration_ms": round(1000 * said[0].end), "text": said[0].text}
    (folder / "clean_sa").mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist([row]), folder / "clean_sa/test-00000-of-00009.parquet")


def stm(folder, said=SAID):
    """As in Lhotse's recipe for TED-LIUM."""
    segments = [f"Talk_2009 1 Jane {each.start} {each.end} <o,f0,female> {each.text}" for each in said]
    gap = "Talk_2009 1 inter_segment_gap 0 0.1 <o,,unknown> ignore_time_segment_in_scoring"
    write(folder / "dev/stm/Talk_2009.stm", lines([';; CATEGORY "0"', gap, *segments]))
    write(folder / "dev/sph/Talk_2009.sph", encoded(whole(said), "NIST"))


def lj_speech(folder, said=SAID):
    """As in Lhotse's recipe for LJ Speech."""
    write(folder / "metadata.csv", lines(f"LJ001-{n:04}|{each.text}|x" for n, each in enumerate(said, start=1)))
    for number, each in enumerate(said, start=1):
        write(folder / f"wavs/LJ001-{number:04}.wav", each.samples)


def spontaneous_speech(folder, said=SAID):
    """As in datasets/spontaneous-speech/README.md of common-voice/cv-dataset."""
    row = {"client_id": "abc", "audio_id": 1, "audio_file": "spontaneous-speech-en-1.mp3", "duration_ms": 3000}
    row |= {"prompt": "What do you see?", "transcription": said[0].text, "language": "English", "split": "dev"}
    write(folder / "ss-corpus-en.tsv", lines([tabbed(*row), tabbed(*row.values())]))
    write(folder / "audios/spontaneous-speech-en-1.mp3", said[0].samples)


def granary(folder, said=SAID):
    """As the last steps of granary/config.yaml in NeMo-speech-data-processor write it."""
    fixed = {"audio_filepath": "talk.wav", "source_lang": "en", "target_lang": "de", "decodercontext": "", "pnc": "pnc"}
    rows = [
        fixed
        | {"segment_id": n, "offset": each.start, "duration": each.end - each.start, "text": each.text, "answer": de}
        for n, (each, de) in enumerate(zip(said, GERMAN, strict=True))
    ]
    write(folder / "manifest_45.json", lines(rows))
    write(folder / "talk.wav", whole(said))


def yodas_granary(folder, said=SAID, language="<en>", translation=None):
    """With the columns of espnet/yodas-granary."""
    rows = [
        {"utt_id": f"en000_1_vid_{n}", "audio": {"bytes": encoded(each.samples), "path": None}}
        | {"duration": each.end - each.start, "lang": language, "task": "<asr>", "text": each.text}
        | {"translation_en": translation, "original_audio_id": "vid", "original_audio_offset": each.start}
        for n, each in enumerate(said)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "00000000.parquet")


def owsm_v4_jsonl(folder, said=SAID):
    """As get_longform_from_reseg.py reads it in ESPnet's OWSM v4 recipe."""
    utts = [[f"reseg-{n}", each.start, each.end, -0.1, "x", each.text] for n, each in enumerate(said)]
    row = {"audio_id": "reseg", "wav_path": "/gone/data/en000/audio/0/reseg.wav", "utts": utts}
    write(folder / "data/en000/text_reseg/0.jsonl", lines([row]))
    write(folder / "data/en000/audio/0/reseg.wav", whole(said))


def timed_table(folder, said=SAID):
    """With the columns of SpeechIO's metadata.tsv, in no order."""
    rows = [
        tabbed(f"U{n}", "timed.wav", each.start, each.end - each.start, each.text, "S1") for n, each in enumerate(said)
    ]
    write(folder / "metadata.tsv", lines([tabbed("ID", "AUDIO", "BEGIN", "DURATION", "TEXT", "SPEAKER"), *rows[::-1]]))
    write(folder / "timed.wav", whole(said))


def named_columns(folder, said=SAID):
    rows = [f'own.wav;0:{each.start:05.2f};0:{each.end:05.2f};"{each.text}";Jo;x' for each in said]
    write(folder / "sheet.csv", lines(["Aufnahme;Von;Bis;Wortlaut (roh);Wer;Text", *rows]))
    write(folder / "own.wav", whole(said))


COLUMNS = {"audio": "Aufnahme", "start": "Von", "end": "Bis", "text": "Wortlaut (roh)", "speaker": "Wer"}
WRITERS = [
    *(emilia, webdataset, mls, fleurs, voxpopuli, gigaspeech, peoples_speech, stm, lj_speech, spontaneous_speech),
    *(granary, yodas_granary, owsm_v4_jsonl, timed_table, named_columns, emilia_yodas, peoples_speech_parquet),
]
