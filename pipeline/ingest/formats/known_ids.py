"""Tell a clip's corpus from its id, so that a licence stays with it whatever its folder or manifest is called."""

import posixpath
import re
from typing import NamedTuple

_LICENSE_BY_ID = {
    re.compile(r"common_voice_[\w-]+_\d+|spontaneous-speech-[\w-]+-\d+"): "CC0",
    re.compile(r"[A-Z]{2}_B\d{5}_S\d{5}_W\d{6}"): "CC-BY-NC-4.0",  # Emilia
    re.compile(r"[A-Z]{2}_[\w-]{11}_W\d{6}"): "CC-BY-4.0",  # Emilia-YODAS, with a video's id
}
_EMILIA_SHARD = re.compile(r"/Emilia(-YODAS)?/[A-Z]{2}/[^/]+\.tar$")
_PEOPLES_SPEECH_ID = re.compile(r"(.+?)_SLASH_.+_DOT_\w+_\d{5}")  # it starts with the archive.org item
_SHARE_ALIKE_SUBSET = re.compile(r"[_-]sa\b[^/]*(/[^/]+)?$")  # as the manifest's name or its folder's


class ImpliedFields(NamedTuple):
    """What a clip's id says of it. A field is empty where the id says nothing."""

    license: str = ""
    channel_id: str = ""


def peoples_speech_license(manifest_path: str) -> str:
    """Return the licence of the subset of The People's Speech that a manifest or a Parquet file belongs to."""
    return "CC-BY-SA" if _SHARE_ALIKE_SUBSET.search(manifest_path) else "CC-BY"


def implied_by_id(recording_id: str, manifest_path: str) -> ImpliedFields:
    """Return the licence and the channel that the form of an id implies, or else the licence of Emilia's folder."""
    name = posixpath.basename(recording_id)
    if match := _PEOPLES_SPEECH_ID.fullmatch(name):
        return ImpliedFields(peoples_speech_license(manifest_path), match[1])
    for form, license in _LICENSE_BY_ID.items():
        if form.fullmatch(name):
            return ImpliedFields(license)
    if shard := _EMILIA_SHARD.search(manifest_path):
        return ImpliedFields("CC-BY-4.0" if shard[1] else "CC-BY-NC-4.0")
    return ImpliedFields()
