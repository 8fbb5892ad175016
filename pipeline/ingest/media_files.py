"""Match each media file in a folder with its captions and its metadata, by name alone."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from owsmith.language.codes import to_iso639_3, to_short_code
from owsmith.pipeline.captions.read import CAPTION_SUFFIXES
from owsmith.schemas.recording import Recording

_AUDIO_SUFFIXES = (
    ".aac .ac3 .aif .aiff .amr .au .caf .flac .m4a .m4b .mka .mp2 .mp3 .oga .ogg .opus .sph .w64 .wav .weba .wma"
)
_VIDEO_SUFFIXES = ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogv .ts .webm .wmv"
MEDIA_SUFFIXES = frozenset(f"{_AUDIO_SUFFIXES} {_VIDEO_SUFFIXES}".split())
_SIDECAR_SUFFIX = ".info.json"  # a sidecar is the metadata file that yt-dlp writes beside a download
_UNFINISHED_SUFFIX = re.compile(r"(\.part(-Frag\d+)?)+$|\.ytdl$", re.I)
_UNMERGED_STREAM_SUFFIX = re.compile(r"\.(f\d+(-\w+)?|temp)$")  # yt-dlp's streams before it merges them
_SEPARATOR = re.compile(r"[._ -]")
_CAPTION_LANGUAGES_WITH_LONG_CODES = ("tgl", "yue", "haw", "ceb", "hmn")


@dataclass(frozen=True)
class FileGroup:
    """A media file with its caption files and sidecars, by their names within `folder`."""

    root: str  # the input that they were found in
    folder: str
    stem: str
    media: str | None  # None if only captions or metadata were downloaded
    unfinished: bool  # the media file is a partial download
    captions: tuple[tuple[str, str], ...]  # each file's name, and the language tag in that name as it is written
    metadata: str | None  # the main sidecar
    extra_metadata: tuple[str, ...] = ()  # such as `v.wav.info.json` beside `v.info.json`
    card_licenses: frozenset[str] = frozenset()  # from dataset cards
    card_splits: frozenset[str] = frozenset()
    other_entries: Recording | None = None  # sums up what manifests, and other paths to the media file, state of it

    @property
    def names(self) -> list[str]:
        """The names of all its files."""
        names = self.media, self.metadata, *self.extra_metadata, *(name for name, _ in self.captions)
        return [name for name in names if name]

    @property
    def sidecars(self) -> list[str]:
        """The paths of all its metadata files."""
        return [posixpath.join(self.folder, name) for name in (self.metadata, *self.extra_metadata) if name]


class _MediaFile(NamedTuple):
    name: str | None
    unfinished: bool


_MediaByStem = dict[str, list[_MediaFile]]
_StemIndex = dict[str, list[str]]  # the stems that share each `_fold_name`


def is_media_name(name: str) -> bool:
    """Return whether a file's suffix is that of audio or video."""
    return posixpath.splitext(name)[1].lower() in MEDIA_SUFFIXES


def usual_sidecar_paths(media_path: str) -> list[str]:
    """Return the paths at which a media file's metadata usually lies."""
    return [posixpath.splitext(media_path)[0] + _SIDECAR_SUFFIX, media_path + _SIDECAR_SUFFIX]


def _fold_name(stem: str) -> str:
    """Fold case and Unicode form for comparison: macOS decomposes the accents in names, and other systems do not."""
    return unicodedata.normalize("NFC", stem).casefold()


def is_caption_language(tag: str) -> bool:
    """Return whether a piece of a name is a language tag.

    Most three-letter words are some language's code, so only the codes that captions really use count.
    """
    language = to_iso639_3(tag)
    return len(to_short_code(language)) == 2 or language in _CAPTION_LANGUAGES_WITH_LONG_CODES


def _find_language_tag(tail: str) -> str:
    """Return the first piece of a name's tail, such as `.en-US.sdh` or `_captions_pt-br`, that is a language tag."""
    for piece in [*tail.split("."), *_SEPARATOR.split(tail)]:
        if is_caption_language(piece):
            return piece
    return ""


def _classify(names: list[str]) -> tuple[_MediaByStem, list[str], list[str]]:
    """Sort file names into media files, sidecars and caption files, and drop the rest."""
    media: _MediaByStem = defaultdict(list)
    sidecars, captions = [], []
    for name in names:
        if name.startswith("._"):  # macOS's resource forks
            continue
        finished_name = _UNFINISHED_SUFFIX.sub("", name)
        stem, suffix = posixpath.splitext(unicodedata.normalize("NFC", finished_name))
        if name.lower().endswith(_SIDECAR_SUFFIX):
            sidecars.append(name)
        elif suffix.lower() in MEDIA_SUFFIXES:
            media[stem].append(_MediaFile(name, unfinished=finished_name != name or stem.endswith(".temp")))
        elif suffix.lower() in CAPTION_SUFFIXES and finished_name == name:
            captions.append(name)
    return media, sidecars, captions


def _sidecar_stem(name: str) -> str:
    return unicodedata.normalize("NFC", name[: -len(_SIDECAR_SUFFIX)])


def _merge_streams(media: _MediaByStem, sidecars: list[str], captions: list[str]) -> None:
    """Move streams such as `v.f251.webm` under the stem `v`, if another file has that stem."""
    known_stems = set(media)
    known_stems.update(posixpath.splitext(name)[0].rpartition(".")[0] for name in captions)
    known_stems.update(map(_sidecar_stem, sidecars))
    for stem in list(media):
        merged_stem = _UNMERGED_STREAM_SUFFIX.sub("", stem)
        if merged_stem != stem and merged_stem in known_stems:
            media[merged_stem] += media.pop(stem)


def _match_sidecar(sidecar: str, media: _MediaByStem, stems: _StemIndex) -> str:
    """Return the stem of the media file that a sidecar is named after, with or without that file's suffix."""
    stem = _sidecar_stem(sidecar)
    shorter_stem, suffix = posixpath.splitext(stem)
    candidates = [stem, shorter_stem] if suffix.lower() in MEDIA_SUFFIXES else [stem]
    for candidate in candidates:
        if _fold_name(candidate) in stems:
            return candidate if candidate in media else stems[_fold_name(candidate)][0]
    return stem


def _match_caption(caption: str, stems: _StemIndex) -> tuple[str, str] | None:
    """Return the longest known stem that a caption file's name starts with, and the language tag in the rest."""
    name = unicodedata.normalize("NFC", posixpath.splitext(caption)[0])
    cuts = [match.start() for match in _SEPARATOR.finditer(name)] + [len(name)]
    for cut in reversed(cuts):
        stem, tail = name[:cut], name[cut:]
        tag = _find_language_tag(tail)
        matches = stems.get(_fold_name(stem))
        if matches and (tail[:1] in ("", ".") or tag):
            return (stem if stem in matches else matches[0]), tag
    return None


def _captions_by_stem(captions: list[str], stems: _StemIndex) -> dict[str, list[tuple[str, str]]]:
    """Assign each caption file, with its language tag, to a known stem or else to one of its own."""
    by_stem: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name in captions:
        if match := _match_caption(name, stems):
            stem, tag = match
            by_stem[stem].append((name, tag))
        elif not name.lower().endswith((".txt", ".xml")):  # those are as often notes as captions
            stem, tail = posixpath.splitext(posixpath.splitext(name)[0])
            tag = _find_language_tag(tail)
            by_stem[stem if tag else stem + tail].append((name, tag))
    return by_stem


def group_files(root: str, folder: str, names: list[str]) -> list[FileGroup]:
    """Group the file names of one folder, with a group for each finished media file.

    A stem that has only a partial download, or only captions or metadata, gets one group, so that the ledger lists it.
    """
    media, sidecars, captions = _classify(names)
    _merge_streams(media, sidecars, captions)
    stems: _StemIndex = defaultdict(list)
    for stem in media:
        stems[_fold_name(stem)].append(stem)
    sidecars_by_stem: dict[str, list[str]] = defaultdict(list)
    for name in sorted(sidecars, key=len):  # `v.info.json` goes before `v.wav.info.json`
        stem = _match_sidecar(name, media, stems)
        stems.setdefault(_fold_name(stem), [stem])
        sidecars_by_stem[stem].append(name)
    captions_by_stem = _captions_by_stem(captions, stems)

    groups = []
    for stem in sorted({*media, *sidecars_by_stem, *captions_by_stem}):
        files = media.get(stem) or [_MediaFile(None, unfinished=False)]
        finished = [file for file in files if not file.unfinished]
        stem_captions, stem_sidecars = tuple(captions_by_stem[stem]), tuple(sidecars_by_stem[stem])
        metadata = stem_sidecars[0] if stem_sidecars else None
        for file in finished or files[:1]:
            groups.append(
                FileGroup(root, folder, stem, file.name, file.unfinished, stem_captions, metadata, stem_sidecars[1:])
            )
    return groups
