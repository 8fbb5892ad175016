"""Copy a manifest in JSON Lines or a JSON array: NeMo's, or Lhotse's of cuts or of supervisions."""

import json
from collections.abc import Callable
from contextlib import suppress

from owsmith.pipeline.annotate.copies import Copies, Entries, added_fields, open_text_copy
from owsmith.pipeline.annotate.verdicts import Verdict
from owsmith.pipeline.ingest.manifests import ManifestFile
from owsmith.pipeline.ingest.parsing import is_json_array, parse_row, read_json_entries
from owsmith.schemas.corpus import Row

Entry = str | Row  # a line as it stands, or an item of an array
# Gives an entry's annotated form, and its cleaned one or None, from the entry and the verdicts on its utterances.
Rewrite = Callable[[Entry, list[Verdict]], tuple[Entry, Entry | None]]


def _with_custom_fields(item: Row, verdict: Verdict) -> Row:
    return item | {"custom": (item.get("custom") or {}) | added_fields(verdict)}


def rewrite_row(entry: Entry, verdicts: list[Verdict]) -> tuple[Entry, Entry | None]:
    """Rewrite a row of a NeMo manifest."""
    return parse_row(entry) | added_fields(verdicts[0]), None if verdicts[0].is_bad else entry


def rewrite_supervision(entry: Entry, verdicts: list[Verdict]) -> tuple[Entry, Entry | None]:
    """Rewrite a Lhotse supervision, which may have fields of its own only under `custom`."""
    return _with_custom_fields(parse_row(entry), verdicts[0]), None if verdicts[0].is_bad else entry


def rewrite_cut(entry: Entry, verdicts: list[Verdict]) -> tuple[Entry, Entry | None]:
    """Rewrite a Lhotse cut. It loses its bad supervisions, and goes if that leaves none."""
    cut = parse_row(entry)
    supervisions = cut.get("supervisions") or []
    if len(supervisions) != len(verdicts):  # it has none, or it could not be read
        return rewrite_supervision(cut, verdicts)
    annotated = cut | {"supervisions": list(map(_with_custom_fields, supervisions, verdicts, strict=True))}
    good = [supervision for supervision, verdict in zip(supervisions, verdicts, strict=True) if not verdict.is_bad]
    return annotated, entry if good == supervisions else cut | {"supervisions": good} if good else None


def copy_json_manifest(manifest: ManifestFile, entries: Entries, copies: Copies, rewrite: Rewrite) -> None:
    """Write a manifest's two copies. An entry that is no JSON object stays as it is in the annotated one."""
    is_array = is_json_array(manifest.path)
    arrays: tuple[list[Entry], list[Entry]] = [], []
    with open_text_copy(copies.annotated) as annotated, open_text_copy(copies.cleaned) as cleaned:
        for (_, entry), (_, verdicts) in zip(read_json_entries(manifest.path), entries, strict=True):
            forms: tuple[Entry, Entry | None] = entry, None
            with suppress(ValueError, TypeError, AttributeError, RecursionError):
                forms = rewrite(entry, verdicts)
            for form, file, array in zip(forms, (annotated, cleaned), arrays, strict=True):
                if form is not None and is_array:
                    array.append(form)
                elif form is not None:
                    file.write(f"{form if isinstance(form, str) else json.dumps(form, ensure_ascii=False)}\n")
        for file, array in zip((annotated, cleaned), arrays, strict=True) if is_array else ():
            json.dump(array, file, ensure_ascii=False, indent=1)
