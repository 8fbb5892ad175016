"""Pack one recording: its own lines, its silences and its translations."""

from owsmith.pipeline.evidence import load_evidence
from owsmith.pipeline.pack.sweep import sweep_min_score
from owsmith.pipeline.pack.translations import translated_track
from owsmith.pipeline.pack.windows import pack, pack_track, sample_silences
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import PackedRecording, Selection


def pack_recording(selection: Selection, recipe: Recipe) -> PackedRecording:
    """Return a recording's windows: those of its own lines, its no-speech windows and those of its translations."""
    measured = selection.measured
    if measured.recording.fault or measured.carried_path:
        return PackedRecording(selection)
    evidence = load_evidence(measured)
    windows, unpacked = pack(evidence, selection.reasons, recipe.pack)
    by_min_score = sweep_min_score(selection, evidence, recipe, windows)
    selection = selection.dropping(unpacked)
    translated = {}
    for language in selection.targets if windows else ():
        passages = translated_track(selection, evidence, language)
        translated[language] = pack_track(evidence, passages.track, passages.reasons, recipe.pack).windows
    silences = sample_silences(evidence, windows, selection.id, recipe.nospeech.share)
    return PackedRecording(selection, windows, silences, translated, by_min_score)
