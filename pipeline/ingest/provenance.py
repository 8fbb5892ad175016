"""Decide a recording's licence, split and channel, by the same rules for captioned media and for manifests.

Licences and splits can be stated in many places: manifest rows, sidecars, dataset cards and folder names. They are
accumulated on the recording, and the strictest wins.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from owsmith.pipeline.ingest.folder_names import is_generic_folder
from owsmith.schemas.licenses import UNKNOWN, UNSPECIFIED, is_permitted, strictest_license
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Fault, Recording


def _accumulated_licenses(recording: Recording) -> list[str]:
    return recording.license.split("\n") if recording.license_is_stated else []


def add_provenance(recording: Recording, licenses: Iterable[str] = (), splits: Iterable[str | None] = ()) -> Recording:
    """Add the licences and splits that one more place states. Test wins over dev, and dev over train.

    Until `resolve_license` has chosen one, `Recording.license` holds every stated licence, one per line.
    """
    all_licenses = sorted({*_accumulated_licenses(recording), *licenses})
    all_splits = {recording.split, *splits}
    held_out_split = None
    if "test" in all_splits:
        held_out_split = "test"
    elif "dev" in all_splits:
        held_out_split = "dev"
    return replace(
        recording,
        license="\n".join(all_licenses) or UNSPECIFIED,
        license_is_stated=bool(all_licenses),
        split=held_out_split,
        in_source_train=not held_out_split and (recording.in_source_train or "train" in all_splits),
    )


def merge_provenance(recording: Recording, others: Iterable[Recording]) -> Recording:
    """Add the licences and splits of other entries for the same audio."""
    licenses, splits = set[str](), set[str | None]()
    for other in others:
        licenses.update(_accumulated_licenses(other))
        splits.add("train" if other.in_source_train else other.split)
    return add_provenance(recording, licenses, splits)


def resolve_license(recording: Recording, permitted: tuple[str, ...] | None, default_license: str) -> Recording:
    """Choose the strictest stated licence, or `default_license` (from `--license`) if none is stated.

    A stated licence that is neither permitted nor the default gives the recording the fault `UNLICENSED`, which
    replaces any other fault. With `permitted` None, any licence is.
    """
    stated = _accumulated_licenses(recording)
    allowed = (*(stated if permitted is None else permitted), default_license)
    refused = [name for name in stated if not is_permitted(name, allowed)]
    license = strictest_license(refused or stated or [default_license])
    # If the licence is unknown because the metadata could not be read, that fault says more.
    has_unreadable_metadata = recording.fault and recording.fault.reason in (Reason.BAD_METADATA, Reason.TOO_LARGE)
    if not refused or (license == UNKNOWN and has_unreadable_metadata):
        return replace(recording, license=license)
    return replace(recording, license=license, fault=Fault(Reason.UNLICENSED, f"its licence is {license}"))


def _channel_from_path(recording: Recording) -> str:
    """Return the path within the input up to the first folder whose name is not generic.

    If there is no such folder, a media file's channel is its folder. Any other recording is a channel by itself.
    """
    if recording.parts and recording.parts[0].audio.kind != "file":
        return recording.id  # an archive's folder says nothing of who speaks in it
    folders = recording.name.split("/")[:-1]
    for depth, folder in enumerate(folders, start=1):
        if not is_generic_folder(folder):
            return "/".join(folders[:depth])
    return "/".join(folders) if folders and not recording.parts else recording.id


def assign_channel(recording: Recording, entries: Sequence[Recording] = ()) -> Recording:
    """Keep a stated channel, or take the one that `entries` state most often, or else derive one from the path."""
    if recording.channel_is_stated:
        return recording
    votes = Counter(entry.channel_id for entry in entries if entry.channel_is_stated)
    channel_id = votes.most_common(1)[0][0] if votes else _channel_from_path(recording)
    return replace(recording, channel_id=channel_id, channel_is_stated=bool(votes))
