"""Search, filter and sort a ledger with DuckDB. A user's text reaches a query only as a parameter."""

import glob
import threading
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Literal

import duckdb
import msgspec

from owsmith.pipeline.corpus.ledger_files import LedgerFiles
from owsmith.pipeline.review.folder import ReviewedFolder
from owsmith.schemas.corpus import Row
from owsmith.schemas.errors import UserError

PAGE_ROWS = 50
_MAX_SAMPLE_LINES = 1000
_MAX_LINES_IN_MEMORY = 20_000_000  # about 2 GB; a larger ledger is searched in its files
_SETTINGS = {"autoinstall_known_extensions": False, "preserve_insertion_order": False}

_RECORDINGS = """
    SELECT recording_id, channel_id, {title} AS title, file, duration, kept_seconds, language, reason,
        list_transform(dropped, lambda part: part.reason) AS reasons, parse_filename(filename) AS part,
        nfc_normalize(concat_ws(chr(10), recording_id, channel_id, {title}, file)) AS names
    FROM {files}"""
_LINES = """
    SELECT recording_id, line, text, language, coalesce(reason, 'kept') AS reason,
        coalesce(score, if(reason IN ('mismatch', 'not_spoken'), 0, NULL))::FLOAT AS score
    FROM {files}"""
_KEPT_LINES = """{files} WHERE reason IS NULL AND "end" IS NOT NULL AND text != '' AND {target_language} IS NULL"""

_NAMES_MATCH = "regexp_matches(names, regexp_escape($search), 'i')"  # faster than `lower` or ILIKE
_IN_FINDING = "recording_id IN (SELECT unnest($recording_ids))"
_IN_FINDINGS_CHANNELS = "channel_id IN (SELECT unnest($channel_ids))"
_CONDITIONS = {
    "recordings": {
        "search": _NAMES_MATCH,
        "channel": "channel_id = $channel",
        "language": "language = $language",
        "reason": "if($reason = 'kept', kept_seconds > 0, reason = $reason OR list_contains(reasons, $reason))",
        "recording_ids": _IN_FINDING,
        "channel_ids": _IN_FINDINGS_CHANNELS,
    },
    "lines": {
        "search": f"""(regexp_matches(text, regexp_escape($search), 'i')
            OR recording_id IN (SELECT recording_id FROM recordings WHERE {_NAMES_MATCH}))""",
        "channel": "recording_id IN (SELECT recording_id FROM recordings WHERE channel_id = $channel)",
        "language": "language = $language",
        "reason": "reason = $reason",
        "min_score": "score >= $min_score::FLOAT",
        "max_score": "score <= $max_score::FLOAT",
        "recording_ids": _IN_FINDING,
        "channel_ids": f"recording_id IN (SELECT recording_id FROM recordings WHERE {_IN_FINDINGS_CHANNELS})",
    },
}
_CONDITIONS["channels"] = _CONDITIONS["recordings"]
_SORT_KEYS = {
    "recordings": ("recording_id", "channel_id", "language", "reason", "duration", "kept_seconds"),
    "lines": ("recording_id", "channel_id", "language", "reason", "score"),
    "channels": ("channel_id", "recordings", "duration", "kept_seconds", "lost_seconds"),
}

Table = Literal["recordings", "lines", "channels"]


class Query(msgspec.Struct, forbid_unknown_fields=True):
    """A page of a table, as the address of the web page states it."""

    search: str | None = None
    channel: str | None = None
    language: str | None = None
    reason: str | None = None
    min_score: float | None = None
    max_score: float | None = None
    finding: str | None = None
    sort: str = ""
    descending: bool = False
    page: Annotated[int, msgspec.Meta(ge=0, le=10_000)] = 0


class LedgerIndex:
    """A ledger's tables. They are read from its files at first, and from memory once `load` has run."""

    def __init__(self, folder: ReviewedFolder, scratch: str) -> None:
        self._folder = folder
        self._database = duckdb.connect(config=_SETTINGS | {"temp_directory": scratch})
        self._loader = self._database.cursor()
        self.is_loaded = threading.Event()
        try:
            for table, select in (("recordings", _RECORDINGS), ("lines", _LINES)):
                self._database.execute(f"CREATE VIEW {table} AS {self._over_files(select, table)}")
        except duckdb.Error as error:
            raise UserError(f"The ledger of {folder.path} is missing or damaged: copy or build it again.") from error

    def _over_files(self, select: str, table: str) -> str:
        """Fill in a query's `{files}`, and the columns that a ledger of format 1 may lack."""
        paths = [glob.escape(path).replace("'", "''") for path in self._folder.ledger_paths(table)]
        files = (
            f"read_parquet([{', '.join(f"'{path}'" for path in paths)}], filename = true, hive_partitioning = false)"
        )
        present = {row["column_name"] for row in self._rows(f"DESCRIBE FROM {files}")}
        optional = {name: name if name in present else "NULL::VARCHAR" for name in ("title", "target_language")}
        return select.format(files=files, label_error="label_error" if "label_error" in present else "NULL", **optional)

    def _rows(self, query: str, parameters: dict[str, Any] | None = None) -> list[Row]:
        with self._database.cursor() as cursor:
            return list(cursor.sql(query, params=parameters).to_arrow_table().to_pylist())

    def load(self) -> None:
        """Copy the columns that are searched into memory. Queries may run meanwhile."""
        with suppress(duckdb.Error):  # it was closed, or its files were replaced
            if self._rows("SELECT count(*) AS lines FROM lines")[0]["lines"] <= _MAX_LINES_IN_MEMORY:
                for table in ("recordings", "lines"):
                    self._loader.execute(f"CREATE TABLE loaded_{table} AS FROM {table}")
                    self._loader.execute(f"CREATE OR REPLACE VIEW {table} AS FROM loaded_{table}")
        self.is_loaded.set()

    def close(self) -> None:
        """Stop loading, and free the memory."""
        self._loader.interrupt()
        self.is_loaded.wait()
        self._database.close()

    @cached_property
    def overview(self) -> Row:
        """The totals, and the values that the filters can take."""
        (totals,) = self._rows(
            """SELECT count(*) AS recordings, sum(duration) AS duration, sum(kept_seconds) AS kept_seconds,
                list_sort(list(DISTINCT language) FILTER (language IS NOT NULL)) AS languages FROM recordings"""
        )
        dropped = "SELECT part.reason, sum(part.seconds) AS seconds FROM (SELECT unnest(dropped) AS part FROM {files})"
        return totals | {"dropped": self._rows(self._over_files(f"{dropped} GROUP BY 1 ORDER BY 2 DESC", "recordings"))}

    def _filters(self, table: Table, query: Query) -> tuple[str, dict[str, Any]]:
        """Return a query's conditions in SQL, with their parameters."""
        values = msgspec.structs.asdict(query)
        values["search"] = unicodedata.normalize("NFC", query.search or "").strip() or None
        for finding in self._folder.findings:
            if finding["kind"] == query.finding and "sources" in finding:
                values["channel_ids"] = finding["sources"]
            elif finding["kind"] == query.finding:
                values["recording_ids"] = [row["recording_id"] for row in finding["recordings"]]
        parameters = {name: values[name] for name in _CONDITIONS[table] if values.get(name) is not None}
        return " AND ".join(_CONDITIONS[table][name] for name in parameters) or "true", parameters

    def page(self, table: Table, query: Query) -> list[Row]:
        """Return a page of a table, with one row more if there is a next page. Raise `ValueError` for a bad sort."""
        key = query.sort or _SORT_KEYS[table][0]
        if key not in _SORT_KEYS[table]:
            raise ValueError(f"{table} cannot be sorted by {key}")
        conditions, parameters = self._filters(table, query)
        order = f"ORDER BY {key} {'DESC' if query.descending else 'ASC'} NULLS LAST"
        limit = f"LIMIT {PAGE_ROWS + 1} OFFSET {PAGE_ROWS * query.page}"
        rows = f"SELECT * FROM {'lines' if table == 'lines' else 'recordings'} WHERE {conditions}"
        if table == "recordings":
            return self._rows(f"{rows} {order}, recording_id {limit}", parameters)
        if table == "channels":
            grouped = f"""SELECT channel_id, count(*) AS recordings, sum(duration - kept_seconds) AS lost_seconds,
                sum(duration) AS duration, sum(kept_seconds) AS kept_seconds FROM ({rows}) GROUP BY channel_id"""
            return self._rows(f"{grouped} {order}, channel_id {limit}", parameters)
        order += ", recording_id, line"
        rows = rows if key == "channel_id" else f"{rows} {order} {limit}"  # it is cheaper to join only one page
        joined = f"SELECT line.*, channel_id FROM ({rows}) AS line JOIN recordings USING (recording_id)"
        return self._rows(f"SELECT * FROM ({joined}) {order} {limit if key == 'channel_id' else ''}", parameters)

    def recording(self, recording_id: str) -> tuple[Row, list[Row]] | None:
        """Return a recording's row and those of its lines, or None if the ledger has no such recording."""
        found = self._rows("SELECT part FROM recordings WHERE recording_id = $id", {"id": recording_id})
        if not found:
            return None
        part = LedgerFiles(self._folder.path, found[0]["part"])
        return part.rows("recordings", [recording_id])[0], part.rows("lines", [recording_id])

    def kept_line_estimates(self) -> Row:
        """Return the number of kept `lines`, and the model's estimates of their `label_error` and `wrong_lines`."""
        length = """("end" - start)"""
        return self._rows(
            self._over_files(
                f"""SELECT count(*) AS lines, avg(1 - score) FILTER ({{label_error}} IS NOT NULL) AS wrong_lines,
                    weighted_avg({{label_error}}::DOUBLE, {length}) AS label_error FROM {_KEPT_LINES}""",
                "lines",
            )
        )[0]

    def sample(self, seed: str) -> Sequence[Row]:
        """Return kept lines that are drawn at random, in an order that the seed fixes."""
        select = f"""SELECT recording_id, line, text, start, "end", language FROM {_KEPT_LINES}
            ORDER BY hash(concat(recording_id, ' ', line, ' ', $seed)) LIMIT {_MAX_SAMPLE_LINES}"""
        return self._rows(self._over_files(select, "lines"), {"seed": seed})
