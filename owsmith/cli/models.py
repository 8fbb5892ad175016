"""The subcommands that use a trained model: `transcribe`, `align` and `convert`."""

import posixpath
from typing import Annotated

import typer

import owsmith
from owsmith.cli.options import AsJson, BeamSize, ModelName, flag, option, print_json
from owsmith.cli.transcripts import check_stream_format, check_unused, output_paths, write_transcripts
from owsmith.schemas.errors import UserError
from owsmith.schemas.transcript import TRANSCRIPT_FORMATS, Decoding

InferenceDevice = Annotated[str, option("NAME", "The device: cpu or cuda.", "cuda if available")]
InferencePrecision = Annotated[
    str, option("NAME", "The compute precision: fp32, bf16, fp16, int8 or int7.", "set by the model and device")
]
SpokenLanguage = Annotated[str | None, option("L", "The spoken language, as a code such as de or deu.", "detected")]


def _parse_example(value: str) -> tuple[str, str]:
    """Split a value of `--example` into its audio path and its text."""
    path, _, text = value.partition("=")
    if not text.strip():
        raise UserError(f'The example {value} has no text: write it like clip.wav="what is said".')
    return path, text


def transcribe(
    model: ModelName,
    audio: Annotated[list[str], typer.Argument(metavar="AUDIO...", help="Audio or video files, of up to 24 hours.")],
    language: SpokenLanguage = None,
    to: Annotated[str | None, option("L", "Translate into this language, instead of transcribing.")] = None,
    prompt: Annotated[str, option("TEXT", "A text prompt that biases the model towards names, terms or a style.")] = "",
    format: Annotated[str, option("NAME", "The output format: txt, json, srt, vtt, ctm or textgrid.")] = "txt",
    words: Annotated[
        bool, flag("--words", "Align the transcript, for word times in JSON and a cue for each word in subtitles.")
    ] = False,
    out: Annotated[
        str | None, option("DIR", "Write one transcript per input to this folder.", "standard output")
    ] = None,
    example: Annotated[
        list[str] | None,
        option("AUDIO=TEXT", "An in-context example: a clip and its text, put before each window. May be repeated."),
    ] = None,
    beam: BeamSize = Decoding.beam,
    ctc_weight: Annotated[
        float,
        option("W", "The CTC weight in OWSM's joint CTC/attention decoding. Above 0, each segment is a whole window."),
    ] = Decoding.ctc_weight,
    sequential: Annotated[
        bool,
        flag("--sequential", "Use Whisper's published long-form decoding, instead of cutting at pauses and batching."),
    ] = False,
    carry_text: Annotated[
        bool, flag("--carry-text", "Decode sequentially, and prompt each 30 s window with the preceding text.")
    ] = False,
    device: InferenceDevice = "auto",
    precision: InferencePrecision = "auto",
    batch_size: Annotated[
        int | None, option("N", "The 30 s windows to decode per batch.", "what fits in memory")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Transcribe or translate audio files."""
    from owsmith.transcription.formats import check_format

    format = check_format("json" if as_json else format)
    words = words or format in ("ctm", "textgrid")
    if words and to:
        raise UserError("A translation's words are not spoken, and have no times: leave out --to, or the word times.")
    if not out:
        check_stream_format(format, len(audio))
    paths = output_paths(list(map(posixpath.basename, audio)), out, format) if out else []
    transcripts = owsmith.transcribe(
        model,
        audio,
        language=language,
        to=to,
        prompt=prompt,
        examples=[_parse_example(value) for value in example or ()],
        beam=beam,
        ctc_weight=ctc_weight,
        sequential=sequential,
        carry_text=carry_text,
        device=device,
        precision=precision,
        batch_size=batch_size,
        progress=True,
    )
    if words:
        transcripts = (owsmith.add_word_times(transcript, device=device) for transcript in transcripts)
    write_transcripts(transcripts, paths, format, words, "transcribed")


def align(
    audio: Annotated[str, typer.Argument(metavar="AUDIO", help="An audio or video file, or a folder of them.")],
    text: Annotated[
        str | None,
        typer.Argument(metavar="[TEXT]", help="Its plain text or captions. By default, the file beside it."),
    ] = None,
    language: SpokenLanguage = None,
    format: Annotated[
        str | None, option("NAME", "The output format: json, ctm, textgrid, srt or vtt.", "by --out's suffix, or json")
    ] = None,
    words: Annotated[bool, flag("--words", "Give subtitles a cue for each word, and not for each line.")] = False,
    out: Annotated[
        str | None, option("PATH", "A file with a format's suffix, or a folder for the files.", "standard output")
    ] = None,
    device: InferenceDevice = "auto",
    precision: InferencePrecision = "auto",
    as_json: AsJson = False,
) -> None:
    """Find when each word of a text is spoken."""
    from owsmith.io import storage
    from owsmith.transcription.formats import check_format

    suffix = posixpath.splitext(out or "")[1][1:].lower()
    is_one_file = suffix in TRANSCRIPT_FORMATS
    format = check_format("json" if as_json else format or (suffix if is_one_file else "json"))
    alignment = owsmith.align(audio, text, language=language, device=device, precision=precision, progress=True)
    if not out:
        check_stream_format(format, len(alignment.names))
        paths = []
    elif not is_one_file:
        paths = output_paths(alignment.names, out, format)
    elif len(alignment.names) == 1:
        paths = [check_unused(storage.absolute(out))]
    else:
        raise UserError(f"{audio} holds several recordings: give --out a folder.")
    write_transcripts(alignment, paths, format, words, "aligned")


def convert(
    model: ModelName,
    out: Annotated[str, option("DIR", "A new folder for the converted model.")],
    layout: Annotated[
        str,
        option("NAME", "The checkpoint layout: owsmith; huggingface or faster-whisper for Whisper; espnet for OWSM."),
    ] = "owsmith",
    as_json: AsJson = False,
) -> None:
    """Convert a checkpoint for owsmith, transformers, faster-whisper or ESPnet."""
    owsmith.save_model(owsmith.load_model(model, progress=True), out, layout)
    if as_json:
        print_json({"out": out, "layout": layout})
