"""Measure one recording: a pure function of its audio, its captions and the models."""

from owsmith.models.voice import Voice
from owsmith.pipeline.align.listen import listen
from owsmith.pipeline.align.place import place_lines
from owsmith.pipeline.captions.read import tidy_cues
from owsmith.pipeline.measure.hearing import examine_lines, hear_language
from owsmith.pipeline.measure.models import Models
from owsmith.pipeline.measure.published import measure_as_published
from owsmith.pipeline.measure.renderings import match_renderings
from owsmith.pipeline.measure.tracks import Candidate, candidate_of, choose_track, read_tracks
from owsmith.pipeline.sources.archives import Files
from owsmith.pipeline.sources.timeline import open_timeline
from owsmith.pipeline.text.signs import machine_signs
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.evidence import Evidence
from owsmith.schemas.languages import likeliest
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recipe import MeasureSettings
from owsmith.schemas.records import Recording
from owsmith.schemas.units import Seconds

MAX_LETTERS_A_SECOND = 60  # three times the fastest speech: an excerpt under a longer text is still worth aligning


def _refuse_overlong(track: Candidate, duration: Seconds) -> None:
    letters = sum(char.isalnum() for line in track.lines for char in line.text)
    if letters > MAX_LETTERS_A_SECOND * duration:
        raise BadRecording(Reason.TOO_MUCH_TEXT, f"{track.name} has {letters} letters for {duration:.1f} s of audio")


def measure_recording(recording: Recording, settings: MeasureSettings, files: Files) -> Evidence:
    """Raises `BadRecording` where there is nothing to measure."""
    models, candidates = Models(settings), [] if recording.parts else read_tracks(recording)
    with open_timeline(recording, files) as timeline:
        audio, cues = timeline.audio, timeline.cues()
        if recording.parts:
            captions = tidy_cues(cues, recording.automatic, recording.id, may_roll=recording.automatic)
            candidates = [candidate_of(captions, recording.id, recording.language, recording.automatic)]
        voice = Voice.of(audio, models.detector())
        heard = hear_language(audio, voice, models.witness())
        track = choose_track(candidates, heard, recording.language)
        _refuse_overlong(track, audio.duration)
        language = track.language(heard)
        if settings.method == "ctc-segmentation":
            language, lines, uncaptioned = measure_as_published(track, language, audio, models)
        else:
            model = models.aligner(language)
            emissions = listen(audio, voice, model, language)
            lines, uncaptioned = place_lines(
                track.lines, language, emissions, voice, model, models.aligner_knows(language)
            )
            lines = examine_lines(list(timeline.within_parts(lines)), audio, models)
    return Evidence(
        duration=audio.duration,
        track=track.name,
        automatic=track.automatic,
        language=language,
        language_tagged=track.tagged,
        language_read=likeliest(track.read),
        language_heard=likeliest(heard),
        lines=tuple(lines),
        uncaptioned=tuple(uncaptioned),
        damaged=tuple(audio.damaged),
        signs=machine_signs([line.text for line in track.lines if line.text]),
        gaps=tuple(timeline.gaps),
        renderings=tuple(match_renderings(cues, track.lines, timeline.translations(), language)),
        recording_id=recording.id,
        channel_id=recording.channel_id,
    )
