"""The SQLite database that holds a crawl's state.

`videos` and `listings` are the queues. A video's `position` is its order of discovery, and a listing's `id` is its URL.
Both tables have these columns:

- `reach`: the depth, as in `Listing.depth`
- `outcome`, `reason` and `detail`: an `Outcome` and, after a failure, a `SkipReason` and a redacted message
- `attempts` and `due`: the number of failures, and the Unix time from which the item may be retried

A video also has its `source`, a `Source`, and `is_confirmed`: whether a later video passed the check that refused it.
`channels` counts each followed channel's refusals in a row.

`facts` is a key-value store for the rate limiter's state and for the seed files that have been read. `spent` has the
seconds used of each budget, under the scopes "all", "language <code>" and "channel <id>".
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from owsmith.schemas.crawl import CRAWL_VERSION
from owsmith.schemas.errors import UserError, check_format_version

_BUSY_TIMEOUT_SECONDS = 120
_STATUS_COLUMNS = """
    reach INTEGER NOT NULL, outcome TEXT NOT NULL DEFAULT 'pending', reason TEXT NOT NULL DEFAULT '',
    detail TEXT NOT NULL DEFAULT '', attempts INTEGER NOT NULL DEFAULT 0, due REAL NOT NULL DEFAULT 0
"""
_FIRST_SCHEMA = f"""
CREATE TABLE videos (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, channel_id TEXT, seconds INTEGER, language TEXT,
    {_STATUS_COLUMNS}
);
CREATE INDEX videos_by_outcome ON videos (outcome);
-- `origin` is null for a seed, and else the position of the video whose channel is being followed.
CREATE TABLE listings (id TEXT PRIMARY KEY, origin INTEGER, {_STATUS_COLUMNS});
CREATE INDEX listings_by_outcome ON listings (outcome, origin);
CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- The seconds that count against each budget, so that no run has to add up the videos.
CREATE TABLE spent (scope TEXT PRIMARY KEY, seconds INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER spend AFTER UPDATE OF outcome ON videos
WHEN (old.outcome IN ('chosen', 'done')) != (new.outcome IN ('chosen', 'done')) BEGIN
    INSERT INTO spent
    SELECT scope, CASE WHEN new.outcome IN ('chosen', 'done') THEN new.seconds ELSE -old.seconds END
    FROM (SELECT 'all' AS scope UNION SELECT 'language ' || new.language UNION SELECT 'channel ' || new.channel_id)
    WHERE true ON CONFLICT (scope) DO UPDATE SET seconds = seconds + excluded.seconds;
END;
"""
# The statements that bring a database from each version to the next. Version 0 is an empty file.
_MIGRATIONS = [
    _FIRST_SCHEMA,
    """
    ALTER TABLE videos ADD COLUMN source TEXT NOT NULL DEFAULT 'seed';
    ALTER TABLE videos ADD COLUMN is_confirmed INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE channels (id TEXT PRIMARY KEY, refusals INTEGER NOT NULL) WITHOUT ROWID;
    -- Version 1 did not record the source. A followed channel's URL ends in its id.
    UPDATE videos SET source = 'followed'
    WHERE outcome != 'done' AND channel_id IN (SELECT substr(id, -24) FROM listings WHERE origin > 0);
    """,
]


class Database:
    """One connection, which threads may share. Other processes, such as a takedown, may have the file open too."""

    def __init__(self, path: str, migrate: bool = True) -> None:
        self._path = path
        self._lock = threading.RLock()
        with self._as_user_error():
            self._connection = sqlite3.connect(
                path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            check_format_version(path, self._version(), CRAWL_VERSION)
            self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if migrate:
                self._migrate()

    def _version(self) -> int:
        return self._connection.execute("PRAGMA user_version").fetchone()[0]

    def _migrate(self) -> None:
        """Create the tables, or bring those of an earlier version up to date, in one transaction."""
        if statements := "".join(_MIGRATIONS[self._version() :]):
            self._connection.executescript(f"BEGIN; {statements} PRAGMA user_version = {CRAWL_VERSION}; COMMIT;")

    @contextmanager
    def _as_user_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise UserError(f"The crawl's state {self._path} cannot be used ({error}): check the disk.") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock for the block, and commit at its end. A nested call joins the outer transaction."""
        with self._lock, self._as_user_error():
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection

    def execute(self, statement: str, parameters: Any = ()) -> list[Any]:
        """Execute a statement in a transaction, and return all its rows."""
        with self.transaction() as connection:
            return connection.execute(statement, parameters).fetchall()

    def get_value(self, name: str) -> Any:
        """Return a value from the key-value store, or 0 if it was never set."""
        rows = self.execute("SELECT value FROM facts WHERE name = ?", (name,))
        return rows[0][0] if rows else 0

    def set_value(self, name: str, value: Any) -> None:
        self.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))

    def copy_into(self, other: Database) -> None:
        """Replace another database's contents with these, at the current version."""
        self._connection.backup(other._connection)
        other._migrate()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
