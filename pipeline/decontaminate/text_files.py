"""Read test text from files that list no audio: plain text, tables, Kaldi `text`, STM, CTM, labels and captions.

Text that is missed would leak into training, so an ambiguous file is parsed in every plausible way.
"""

import csv
import posixpath
import re
from collections import defaultdict

import yaml

from owsmith.io.text_files import open_text, read_head
from owsmith.pipeline.captions.read import CAPTION_SUFFIXES, parse_captions, read_captions
from owsmith.pipeline.decontaminate.passage import Passage
from owsmith.pipeline.decontaminate.text_fields import (
    NumberedLines,
    has_several_words,
    is_sentence,
    is_text_field,
    json_records,
    parquet_records,
    parse_records,
)
from owsmith.pipeline.ingest.formats.stm import parse_stm_line
from owsmith.pipeline.ingest.parsing import parse_span, read_text_lines
from owsmith.schemas.errors import BadRecording
from owsmith.schemas.reasons import Reason
from owsmith.schemas.recording import Span

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2)$")
# Read line by line, these would give markup with the words strewn through it.
_UNSUPPORTED_SUFFIXES = (".textgrid", ".eaf", ".trs", ".mlf", ".cha", ".exb", ".nlp", ".rtf", ".pdf")
_TEXT_SUFFIXES = (*CAPTION_SUFFIXES, ".json", ".jsonl", ".tsv", ".csv", ".stm", ".ctm")  # even with a stray NUL
_MAX_HEADER_SEARCH_LINES = 10  # titles and notes may come before the header
_MAX_COLUMN_NAME_WORDS = 3
_SPELT_OUT = re.compile(r"(\S )+\|")  # FLEURS has each sentence again, letter by letter
_TIME = r"\d+(?:\.\d+)?"
_TIMED_WORD = re.compile(rf"\s*{_TIME}\s+{_TIME}\s+(\S+)(\s+-?{_TIME})?\s*")
# A first token with a digit and a hyphen or an underscore is an utterance id, even if no other line has one.
_CERTAIN_ID = re.compile(r"\s*(?=\S*\d)\S*[-_]\S*\s+")
# TIMIT's two sample numbers, or one token with a digit or an underscore, which Festival puts behind a bracket.
_LIKELY_ID = re.compile(rf"\s*(?:{_TIME}\s+{_TIME}\s+|(?:\( ?)?(?=[\w./-]*[\d_])[\w./-]+[\s,;:|)]+)", re.ASCII)
_MAX_WORD_LIKE_ID_CHARACTERS = 10  # an id such as "1984" or "MP3" may be the sentence's first word
_KALDI_KEY = re.compile(r"\s*\S+\s*")


def _is_in_most_lines(lines: list[str], separator: str) -> bool:
    return 2 * sum(separator in line for line in lines) > len(lines)


def _split_rows(lines: list[str], separator: str) -> list[list[str]]:
    """Split lines into cells. Only tables separated by commas or semicolons use CSV quoting."""
    if separator in "\t|":  # a sentence there may open a quotation and never close it
        return [line.split(separator) for line in lines]
    return list(csv.reader((f"{line} " for line in lines), delimiter=separator, skipinitialspace=True))


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """Return the index and the separator of the row that names a text column beside others, or None."""
    separators = "\t" if _is_in_most_lines(lines, "\t") else "\t|;,"
    for index, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES]):
        for separator in separators:
            names = [name.strip() for name in line.split(separator) if name.strip()]
            are_names = len(names) > 1 and all(len(name.split()) <= _MAX_COLUMN_NAME_WORDS for name in names)
            if are_names and any(is_text_field(name) and " " not in name for name in names):
                return index, separator
    return None


def _parse_table(lines: list[str]) -> list[Passage]:
    """Return a passage for each column with words in it, so that neither a header nor a known name is needed."""
    header = _find_header(lines)
    if header:
        header_index, separator = header
        names, *rows = _split_rows(lines[header_index:], separator)
    else:
        separator = next((separator for separator in "\t|;" if _is_in_most_lines(lines, separator)), ",")
        names, rows = [], _split_rows(lines, separator)
    passages = _column_passages(names, rows, has_header=bool(header))
    if header:  # the lines above it may be text too
        passages += _parse_lines(lines[:header_index], is_counted=False)
    elif separator != "\t":  # it may be a single column, whose sentences hold the separator
        passages += [Passage(passage.sentences, is_counted=False) for passage in _parse_lines(lines)]
    return passages


def _column_passages(names: list[str], rows: list[list[str]], has_header: bool) -> list[Passage]:
    """Return a passage for each column with text, and a last one for the rows with the wrong number of cells."""
    text_columns = {column for column, name in enumerate(names) if is_text_field(name)}
    texts_by_column: dict[int, list[str]] = defaultdict(list)
    irregular_rows = []
    for row in rows:
        cells = [cell.strip() for cell in row]
        prose_cells = [cell for cell in cells if has_several_words(cell) and not _SPELT_OUT.match(cell)]
        if len(cells) != len(names or rows[0]):  # a cell holds the separator or a line break
            fragments = cells[min(text_columns, default=0) :] if len(cells) > len(names) else prose_cells
            irregular_rows.append(" ".join(fragments))
        for column, cell in enumerate(cells):
            if column in text_columns or (cell in prose_cells and (not has_header or is_sentence(cell))):
                texts_by_column[column].append(cell)
    passages = [
        Passage(tuple(texts), is_counted=column in text_columns or not has_header)
        for column, texts in texts_by_column.items()
    ]
    return [*passages, Passage(tuple(irregular_rows), is_counted=False)]


def _parse_lines(lines: list[str], is_counted: bool = True) -> list[Passage]:
    """Parse one sentence per line, dropping any utterance id in front.

    If an id might be a sentence's first word, the whole lines are returned too, as a second passage.
    """
    most_have_ids = 2 * sum(bool(_LIKELY_ID.match(line)) for line in lines) > len(lines)
    sentences = []
    id_may_be_word = False
    for line in lines:
        utterance_id = _LIKELY_ID.match(line) if most_have_ids else None
        utterance_id = utterance_id or _CERTAIN_ID.match(line)
        if utterance_id and len(utterance_id[0].strip()) <= _MAX_WORD_LIKE_ID_CHARACTERS:
            id_may_be_word = True
        sentences.append(line[utterance_id.end() :] if utterance_id else line)
    passages = [Passage(tuple(sentences), is_counted=is_counted)]
    if id_may_be_word:
        passages.append(Passage(tuple(lines), is_counted=False))
    return passages


def _parse_kaldi_text(lines: list[str]) -> list[Passage]:
    """Parse a Kaldi `text` file. Each line's first token is dropped as its key, unless some first token repeats."""
    keys = {line.split()[0] for line in lines}
    if len(keys) < len(lines):
        return _parse_lines(lines)
    without_keys = Passage(tuple(_KALDI_KEY.sub("", line, count=1) for line in lines))
    return [without_keys, *_parse_lines(lines, is_counted=False)]


def _parse_labels(lines: list[str]) -> list[Passage]:
    """Parse a .lab or .wrd file: a timed word per line in HTK and TIMIT, and sentences in MFA and fairseq."""
    labels = [line for line in lines if line.strip() not in ("#", "///")]
    words = [_TIMED_WORD.fullmatch(line) for line in labels]
    if all(words):
        return [Passage((" ".join(word[1] for word in words if word),))]
    return _parse_lines(lines)


def _parse_nist(lines: NumberedLines, is_ctm: bool) -> list[Passage]:
    """Parse NIST STM or CTM into a passage for each channel of each file, in order of time.

    An STM line is `file channel speaker start end text`, and a CTM line is `file channel start duration word`.
    """
    tracks: dict[tuple[str, str], list[tuple[Span, str]]] = defaultdict(list)
    for number, line in lines:
        if line.lstrip().startswith(";;"):
            continue
        try:
            if is_ctm:
                file, channel, start, duration, text = line.split()[:5]
                if start == "*":  # the tags that enclose alternative words
                    continue
                span = parse_span(start, duration)
            else:
                file, channel, _, span, text = parse_stm_line(line)
        except ValueError as error:
            raise ValueError(f"line {number} is not {'CTM' if is_ctm else 'STM'}") from error
        if text:
            tracks[file, channel].append((span, text))
    passages = []
    for (file, _), track in tracks.items():
        spans, texts = zip(*sorted(track, key=lambda entry: entry[0].start), strict=True)
        sentences = (" ".join(texts),) if is_ctm else texts
        passages.append(Passage(sentences, segments=tuple((file, span) for span in spans)))
    return passages


def _read_caption_file(path: str, name: str) -> list[Passage]:
    """Read captions in the format that `name` implies. It differs from the file's own name if that is compressed."""
    try:
        if name == posixpath.basename(path).lower():
            captions = read_captions(path)
        else:
            with open_text(path) as file:
                captions = parse_captions(file.read(), name)
    except BadRecording as error:
        if error.reason != Reason.EMPTY_CAPTIONS:
            raise
        return []
    return [Passage(tuple(cue.text for cue in captions.cues))]


def _parse_by_content(path: str, name: str, lines: list[str]) -> list[Passage]:
    """Parse a text file whose name does not give its format, by guessing the format from its content."""
    if lines[0].lstrip().startswith(('{"', '[{"')):
        return parse_records(json_records(list(enumerate(lines, start=1))))
    if sum(line.count("\0") for line in lines) > len(lines):
        raise ValueError("it is not text")
    if any(re.search(r"\d --> \d|^\d+:\d\d:\d\d\.\d+,\d", line) for line in lines):
        return _read_caption_file(path, f"{name}.txt")
    if name.partition(".")[0] == "text" and not name.endswith(".txt"):
        return _parse_kaldi_text(lines)
    if _is_in_most_lines(lines, "\t") or _is_in_most_lines(lines, "|"):
        return _parse_table(lines) + _parse_lines(lines, is_counted=False)
    return _parse_lines([line for line in lines if not re.fullmatch(r"[\s\d:]+", line)])  # skips a player's timestamps


def read_text_file(path: str) -> list[Passage]:
    """Return the passages in one file of any supported format.

    Raises `ValueError` or `BadRecording` if the file may hold text that could not be read.
    """
    name = _COMPRESSION_SUFFIX.sub("", posixpath.basename(path).lower())
    suffix = f".{name.rpartition('.')[2]}"  # Kaldi names its files just `stm` and `ctm`
    if suffix == ".parquet":
        return parse_records(parquet_records(path))
    if suffix in _UNSUPPORTED_SUFFIXES or (suffix not in _TEXT_SUFFIXES and "\0" in read_head(path).rstrip("\0")):
        raise ValueError("it is in no format that is read")
    if suffix in CAPTION_SUFFIXES and suffix != ".txt":
        return _read_caption_file(path, name)
    numbered = list(read_text_lines(path))
    lines = [line for _, line in numbered]
    if not lines:
        return []
    if suffix in (".json", ".jsonl", ".ndjson"):
        return parse_records(json_records(numbered))
    if suffix in (".yaml", ".yml"):
        return parse_records(yaml.safe_load_all("\n".join(lines)))
    if suffix in (".tsv", ".csv", ".psv"):
        return _parse_table(lines)
    if suffix in (".stm", ".ctm"):
        return _parse_nist(numbered, is_ctm=suffix == ".ctm")
    if suffix in (".lab", ".wrd"):
        return _parse_labels(lines)
    return _parse_by_content(path, name, lines)
