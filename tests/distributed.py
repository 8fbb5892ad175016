"""Write the demo's speech as well-known corpora are distributed. Each writer names the source of its layout."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from layouts import GERMAN, encoded, lines, speech, write, write_tar

WHOLE, SAID = speech()
FIRST = SAID[0]


def tabbed(*cells):
    return "\t".join(map(str, cells))


def emilia(folder):
    """As in Lhotse's recipe for Emilia, and the tars of amphion/Emilia-Dataset."""
    key = "EN_B00000_S00000_W000029"
    row = {
        "id": key,
        "wav": f"EN_B00000/EN_B00000_S00000/mp3/{key}.mp3",
        "text": f" {FIRST.text}",
        "duration": FIRST.end,
    }
    row |= {"speaker": "EN_B00000_S00000", "language": "en", "dnsmos": 3.37}
    members = {f"{key}.json": json.dumps(row).encode(), f"{key}.mp3": encoded(FIRST.samples, "MP3")}
    write_tar(folder / "Emilia-YODAS/EN/EN-B000000.tar", members)


def webdataset(folder):
    write_tar(
        folder / "shard-000.tar",
        {"a/one.npy": b"x", "a/one.flac": encoded(FIRST.samples, "FLAC"), "a/one.txt": FIRST.text.encode()},
    )


def mls(folder):
    """As in Lhotse's recipe for MLS."""
    write(folder / "mls_english/dev/transcripts.txt", lines([tabbed("4800_10003_000000", FIRST.text)]))
    write(folder / "mls_english/dev/audio/4800/10003/4800_10003_000000.flac", FIRST.samples)


def fleurs(folder):
    """As in Lhotse's recipe for FLEURS, with the audio packed as google/fleurs has it."""
    letters = " ".join("|".join(FIRST.text.lower().split())) + " |"
    row = tabbed(903, "1003119935936341070.wav", FIRST.text, FIRST.text.lower(), letters, len(FIRST.samples), "FEMALE")
    write(folder / "data/en_us/test.tsv", lines([row]))
    write_tar(folder / "data/en_us/audio/test.tar.gz", {"test/1003119935936341070.wav": encoded(FIRST.samples)})


def voxpopuli(folder):
    """As voxpopuli/get_asr_data.py writes it."""
    name = "20180314-0900-PLENARY-13-en_20180314-16:42:26_5"
    header = tabbed("id", "raw_text", "normalized_text", "speaker_id", "split", "gender")
    write(
        folder / "transcribed_data/en/asr_train.tsv", lines([header, tabbed(name, FIRST.text, "x", None, "train", "")])
    )
    write(folder / f"transcribed_data/en/2018/{name}.ogg", FIRST.samples)


def gigaspeech(folder):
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
        for n, each in enumerate(SAID)
    ]
    audio = {"title": "Stars", "url": "https://example.org/1", "path": "audio/podcast/P0001/POD1.flac", "aid": "POD1"}
    audios = [audio | {"duration": SAID[-1].end, "segments": segments}]
    write(
        folder / "GigaSpeech.json", json.dumps({"dataset": "GigaSpeech", "language": "EN", "audios": audios}, indent=1)
    )
    write(folder / audio["path"], WHOLE)


def peoples_speech(folder):
    """As in Lhotse's recipe for The People's Speech, with the audio still in its tar."""
    name = "stars_SLASH_stars_DOT_mp3_00000.flac"
    data = {"duration_ms": [round(1000 * FIRST.end)], "label": [FIRST.text], "name": [name]}
    write(
        folder / "train/clean.json",
        lines([{"audio_document_id": "s.mp3", "identifier": "stars", "training_data": data}]),
    )
    write_tar(folder / "train/clean/clean_000000.tar", {name: encoded(FIRST.samples, "FLAC")})


def stm(folder):
    """As in Lhotse's recipe for TED-LIUM."""
    segments = [f"Talk_2009 1 Jane {each.start} {each.end} <o,f0,female> {each.text}" for each in SAID]
    gap = "Talk_2009 1 inter_segment_gap 0 0.1 <o,,unknown> ignore_time_segment_in_scoring"
    write(folder / "dev/stm/Talk_2009.stm", lines([';; CATEGORY "0"', gap, *segments]))
    write(folder / "dev/sph/Talk_2009.sph", encoded(WHOLE, "NIST"))


def lj_speech(folder):
    """As in Lhotse's recipe for LJ Speech."""
    write(folder / "metadata.csv", lines(f"LJ001-{n:04}|{each.text}|x" for n, each in enumerate(SAID, start=1)))
    for number, each in enumerate(SAID, start=1):
        write(folder / f"wavs/LJ001-{number:04}.wav", each.samples)


def spontaneous_speech(folder):
    """As in datasets/spontaneous-speech/README.md of common-voice/cv-dataset."""
    row = {"client_id": "abc", "audio_id": 1, "audio_file": "spontaneous-speech-en-1.mp3", "duration_ms": 3000}
    row |= {"prompt": "What do you see?", "transcription": FIRST.text, "language": "English", "split": "dev"}
    write(folder / "ss-corpus-en.tsv", lines([tabbed(*row), tabbed(*row.values())]))
    write(folder / "audios/spontaneous-speech-en-1.mp3", FIRST.samples)


def granary(folder):
    """As the last steps of granary/config.yaml in NeMo-speech-data-processor write it."""
    fixed = {"audio_filepath": "talk.wav", "source_lang": "en", "target_lang": "de", "decodercontext": "", "pnc": "pnc"}
    rows = [
        fixed
        | {"segment_id": n, "offset": each.start, "duration": each.end - each.start, "text": each.text, "answer": de}
        for n, (each, de) in enumerate(zip(SAID, GERMAN, strict=True))
    ]
    write(folder / "manifest_45.json", lines(rows))
    write(folder / "talk.wav", WHOLE)


def yodas_granary(folder, language="<en>", translation=None):
    """With the columns of espnet/yodas-granary."""
    rows = [
        {"utt_id": f"en000_1_vid_{n}", "audio": {"bytes": encoded(each.samples), "path": None}}
        | {"duration": each.end - each.start, "lang": language, "task": "<asr>", "text": each.text}
        | {"translation_en": translation, "original_audio_id": "vid", "original_audio_offset": each.start}
        for n, each in enumerate(SAID)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "00000000.parquet")


def owsm_v4_jsonl(folder):
    """As get_longform_from_reseg.py reads it in ESPnet's OWSM v4 recipe."""
    utts = [[f"reseg-{n}", each.start, each.end, -0.1, "x", each.text] for n, each in enumerate(SAID)]
    row = {"audio_id": "reseg", "wav_path": "/gone/data/en000/audio/0/reseg.wav", "utts": utts}
    write(folder / "data/en000/text_reseg/0.jsonl", lines([row]))
    write(folder / "data/en000/audio/0/reseg.wav", WHOLE)


def timed_table(folder):
    """With the columns of SpeechIO's metadata.tsv, in no order."""
    rows = [
        tabbed(f"U{n}", "timed.wav", each.start, each.end - each.start, each.text, "S1") for n, each in enumerate(SAID)
    ]
    write(folder / "metadata.tsv", lines([tabbed("ID", "AUDIO", "BEGIN", "DURATION", "TEXT", "SPEAKER"), *rows[::-1]]))
    write(folder / "timed.wav", WHOLE)


def named_columns(folder):
    rows = [f'own.wav;0:{each.start:05.2f};0:{each.end:05.2f};"{each.text}";Jo;x' for each in SAID]
    write(folder / "sheet.csv", lines(["Aufnahme;Von;Bis;Wortlaut (roh);Wer;Text", *rows]))
    write(folder / "own.wav", WHOLE)


COLUMNS = {"audio": "Aufnahme", "start": "Von", "end": "Bis", "text": "Wortlaut (roh)", "speaker": "Wer"}
WRITERS = [
    *(emilia, webdataset, mls, fleurs, voxpopuli, gigaspeech, peoples_speech, stm, lj_speech, spontaneous_speech),
    *(granary, yodas_granary, owsm_v4_jsonl, timed_table, named_columns),
]
