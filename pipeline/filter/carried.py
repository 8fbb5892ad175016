"""Judge the lines of a recording that may be carried over from the previous build."""

from dataclasses import replace

from owsmith.pipeline.evidence import load_carried, load_evidence
from owsmith.pipeline.filter.judge import judge, label_group, selection_of
from owsmith.pipeline.filter.rules import policy_reason
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import Recipe
from owsmith.schemas.selection import JudgedLine, Measured, ScoreHistograms, Selection


def judge_or_carry(measured: Measured, recipe: Recipe) -> Selection:
    """Judge a measured recording, or take a carried one's reasons from its ledger rows.

    A carried line that was kept is still dropped by the recipe's policies, and later by its thresholds.
    """
    if not measured.carried_path:
        return judge(measured, recipe)
    carried, evidence = load_carried(measured), load_evidence(measured, words=False)
    window_ids = {window["id"] for window in carried.windows}
    # A carried window cannot be cut again, so only a target that the user chose may drop it.
    has_chosen_target = recipe.filter.max_label_error != "auto"
    lines = []
    for row, line, track in zip(carried.lines, evidence.lines, evidence.line_tracks, strict=True):
        reason: Reason | None
        if row["reason"]:
            reason = Reason(row["reason"])
        elif row["window_id"] not in window_ids:
            reason = Reason.CORRUPT_AUDIO
        else:
            reason = policy_reason(line, None, track, evidence, recipe)
        group = label_group(line, track) if has_chosen_target else None
        lines.append(JudgedLine(reason, score=row["score"] or 0.0, error=row["label_error"], group=group))
    selection, stored = selection_of(measured, evidence, lines, recipe), carried.row["score_histograms"]
    if not stored:  # format 1
        return selection
    return replace(selection, histograms=ScoreHistograms.from_base64(stored))
