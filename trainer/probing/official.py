"""Read data in ML-SUPERB's official layout, and list the sets and utterances that the benchmark's tasks use."""

from collections.abc import Iterator
from functools import partial

from owsmith.io import storage
from owsmith.io.text_files import decode_text
from owsmith.schemas.errors import UserError
from owsmith.trainer.data.audio import read_audio_file
from owsmith.trainer.probing.sets import MAX_UTTERANCE_SECONDS, ProbeUtterance, SpeechSet

_OFFICIAL_SOURCES = (
    "ALFFA", "LAD", "M-AILABS", "NST", "commonvoice", "fleurs", "googlei18n_asr", "googlei18n_tts", "mexico-el", "mls",
    "nchlt", "swc", "voxforge", "voxpopuli",
)  # fmt: skip
_MONOLINGUAL_SETS = (
    "mls/eng", "nchlt/eng", "voxpopuli/eng", "voxforge/fra", "voxpopuli/fra", "swc/deu", "voxpopuli/deu",
    "M-AILABS/rus", "ALFFA/swa", "NST/swe", "commonvoice/jpn", "fleurs/cmn", "mexico-el/xty",
)  # fmt: skip
# The numbers of each few-shot language's five training utterances, by the prefix of their ids.
FEW_SHOT_UTTERANCES: dict[str, dict[str, tuple[int, ...]]] = {
    "bos": {"fleurs": (67, 78, 80, 88, 90)},
    "ceb": {"fleurs": (54, 64, 69, 71, 80)},
    "dan": {"NST": (7, 72), "cv": (158,), "fleurs": (58, 71)},
    "epo": {"cv": (6, 39, 63, 66, 76)},
    "frr": {"cv": (23, 86, 95, 102, 104)},
    "ful": {"fleurs": (55, 59, 67, 76, 81)},
    "kaz": {"cv": (80, 97, 111), "fleurs": (36, 66)},
    "kea": {"fleurs": (52, 70, 78, 83, 85)},
    "lit": {"cv": (26, 105), "fleurs": (97,), "mls": (40,), "voxpopuli": (1707,)},
    "luo": {"fleurs": (56, 62, 67, 73, 77)},
    "srp": {"cv": (78, 145), "fleurs": (68, 93, 105)},
    "sun": {"googlei18n-asr": (1, 7, 41, 99, 106)},
    "tok": {"cv": (4, 11, 30, 84, 101)},
    "tos": {"mexico-el": (6, 122, 152, 496, 563)},
    "tsn": {"googlei18n-tts": (26, 44, 108), "nchlt": (1, 32)},
    "tso": {"nchlt": (35, 40, 89, 104, 125)},
    "tur": {"cv": (95, 101), "fleurs": (60, 69, 95)},
    "umb": {"fleurs": (28, 29, 33, 40, 47)},
    "vie": {"cv": (105, 128), "fleurs": (67, 68, 77)},
    "zul": {"fleurs": (49, 57), "nchlt": (27, 90, 104)},
}
_TEST_FILE = "transcript_10min_test.txt"


def _subfolders(path: str) -> list[str]:
    return sorted(name for name in storage.list_folder(path)[0] if not name.startswith(".") and name != "__MACOSX")


def set_names(root: str) -> list[str]:
    """List the `source/language` sets under a folder. The list is empty if the folder has another layout."""
    if not storage.is_folder(root):
        return []
    names = []
    for source in _subfolders(root):
        for language in _subfolders(storage.join(root, source)):
            name = f"{source}/{language}"
            if storage.is_file(storage.join(root, name, _TEST_FILE)):
                names.append(name)
    return names


def _read_transcript_file(folder: str, file_name: str) -> Iterator[ProbeUtterance]:
    """Yield an utterance for each line, which holds an id, an unused field and the text."""
    path = storage.join(folder, file_name)
    if not storage.is_file(path):
        raise UserError(f"{path} is missing: restore it, or leave that language out with --languages.")
    for line in decode_text(storage.read_bytes(path)).split("\n"):
        fields = line.strip().split(maxsplit=2)
        if len(fields) == 3:  # the release has lines without a text
            utterance_id, _, text = fields
            audio_path = storage.join(folder, "wav", f"{utterance_id}.wav")
            # One second more is enough to show that an utterance is too long.
            read_audio = partial(read_audio_file, audio_path, MAX_UTTERANCE_SECONDS + 1)
            yield ProbeUtterance(utterance_id, utterance_id, text, read_audio)


def _few_shot_ids(language: str) -> frozenset[str] | None:
    if language not in FEW_SHOT_UTTERANCES:
        return None
    ids: set[str] = set()
    for prefix, numbers in FEW_SHOT_UTTERANCES[language].items():
        ids.update(f"{prefix}_{language}_{number:06}" for number in numbers)
    return frozenset(ids)


def read_set(root: str, name: str, track: str) -> SpeechSet:
    """Read one `source/language` set. A source that is not the benchmark's is monolingual, and not few-shot."""
    source, language = name.split("/")
    folder = storage.join(root, name)
    file_names = {"train": f"transcript_{track}_train.txt", "dev": "transcript_10min_dev.txt", "test": _TEST_FILE}
    splits = {split: list(_read_transcript_file(folder, file_name)) for split, file_name in file_names.items()}
    if source not in _OFFICIAL_SOURCES:
        return SpeechSet(name, language, splits)
    return SpeechSet(name, language, splits, name in _MONOLINGUAL_SETS, _few_shot_ids(language))
