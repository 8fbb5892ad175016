"""Define the exceptions. `BadRecording` drops one recording, and the others stop the job."""

from owsmith.schemas.reasons import Reason


class UserError(Exception):
    """A mistake in the command, the call or the set-up. The message is one sentence with the cause and the fix."""


class StorageError(OSError):
    """A failure of a disk or an object store. It is not the data's fault, so it stops the job and is never cached."""


class JobMayBeRunning(UserError):
    """The driver lost contact with a cluster job. The job may still be running, so its files must be left alone."""


class BadRecording(Exception):
    """A defect in one recording. A build records it in the ledger and continues.

    Args:
        reason: The kind of defect, which is also the attribute `reason`.
        detail: What exactly is wrong, which is also the attribute `detail` and the message.
    """

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class DryRun(Exception):
    """Raised when a Beam dry run has validated the options and the graph, and run nothing. Its argument is the job."""


def check_format_version(path: object, stored: int, supported: int) -> None:
    """Raise `UserError` if a stored file has a later format than this release can read."""
    if stored > supported:
        raise UserError(f"{path} was written by a later owsmith: upgrade to open it.")


def error_cause(error: Exception) -> str:
    """Return an error's message. That of an `OSError` comes without its number and its path."""
    return getattr(error, "strerror", None) or str(error)
