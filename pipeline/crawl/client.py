"""Wrap yt-dlp so that every request obeys the crawl's rate limit, and every failure is classified and retried."""

import contextlib
import io
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

from yt_dlp import YoutubeDL
from yt_dlp.cookies import CookieLoadError
from yt_dlp.networking.exceptions import HTTPError, RequestError, TransportError
from yt_dlp.utils import DownloadCancelled, YoutubeDLError

from owsmith.pipeline.crawl.options import Redactor, yt_dlp_parameters
from owsmith.pipeline.crawl.rate_limit import CrawlStopped, RateLimiter
from owsmith.schemas.crawl import Outcome, SkipReason
from owsmith.schemas.errors import UserError
from owsmith.schemas.units import Seconds

_MAX_ATTEMPTS = 3
_RETRY_DELAYS_PER_PAUSE = 60  # the first retry waits 1/60 of the first rate-limit pause: 15 s by default
# The first match wins. The order matters, since the rate limit's message also starts with "Video unavailable".
_MESSAGE_PATTERNS = {
    SkipReason.RATE_LIMITED: r"not a bot|try again later|content isn.t available|captcha|IP is likely being blocked",
    SkipReason.PRIVATE: r"Private video|video is private|members-only|Join this channel|channel's members",
    SkipReason.REMOVED: r"has been (removed|terminated)|no longer available|does not exist",
    SkipReason.AGE_RESTRICTED: r"confirm your age|age-restricted",
    SkipReason.BLOCKED_HERE: r"in your country|from your location",
    SkipReason.LIVE: r"live event|Premieres? (in|will)|live stream recording is not available",
    SkipReason.UNAVAILABLE: r"Video unavailable|video is (not |un)available|requires payment|DRM"
    r"|does not have a \w+ tab|API page: HTTP Error 404",
}


class CrawlError(DownloadCancelled):
    """A video or a listing cannot be fetched, for now or for good.

    yt-dlp lets a `DownloadCancelled` propagate, where after another exception it would ask again by another route.
    """

    def __init__(self, reason: SkipReason, detail: str, retry_after: Seconds = 0.0) -> None:
        super().__init__(reason)  # without the detail, which may not be redacted yet
        self.reason = reason
        self.detail = detail
        self.retry_after = retry_after


class CaptionsRefused(CrawlError):
    """A request for captions got HTTP 429. YouTube gives that for single tracks too, so it need not be a rate limit."""

    def __init__(self, warnings: Sequence[str]) -> None:
        super().__init__(SkipReason.RATE_LIMITED, "; ".join(["HTTP 429 for its captions", *warnings[-1:]]))


def _reason_for(message: str) -> SkipReason:
    for reason, pattern in _MESSAGE_PATTERNS.items():
        if re.search(pattern, message, re.I):
            return reason
    return SkipReason.FAILED


class _SilentLogger:
    """A yt-dlp logger that collects warnings and prints nothing, since yt-dlp's messages contain signed URLs."""

    def __init__(self, warnings: list[str]) -> None:
        self.warning = warnings.append

    def debug(self, message: str) -> None:
        pass

    error = debug


class Client(YoutubeDL):
    """A `YoutubeDL` that waits for the rate limiter before each request, and tracks how its requests ended."""

    def __init__(self, parameters: dict[str, Any], limiter: RateLimiter) -> None:
        self._limiter = limiter
        self.warnings: list[str] = []
        self.request_errors: list[RequestError] = []
        self.got_response = False  # an HTTP error counts, since it shows that YouTube is reachable
        # The hook aborts a download when the crawl stops.
        hooks = [lambda _: limiter.sleep(0)]
        super().__init__(parameters | {"logger": _SilentLogger(self.warnings), "progress_hooks": hooks})

    def urlopen(self, request: Any) -> Any:
        self._limiter.acquire()
        try:
            response = super().urlopen(request)
        except RequestError as error:
            if isinstance(error, HTTPError):
                self.got_response = True
                if error.status == 429:
                    header = error.response.headers.get("Retry-After", "")
                    retry_after = float(header) if header.isdecimal() else 0.0
                    raise CrawlError(SkipReason.RATE_LIMITED, "HTTP 429", retry_after) from None
            self.request_errors.append(error)
            raise
        self.got_response = True
        return response

    def reset_tracking(self) -> None:
        self.got_response = False
        self.request_errors.clear()
        self.warnings.clear()


class ClientPool:
    """One `Client` for each thread. They share a cookie jar, so that YouTube sees one visitor."""

    def __init__(self, yt_dlp_options: Sequence[str], limiter: RateLimiter) -> None:
        self._parameters = yt_dlp_parameters(yt_dlp_options)
        self._limiter = limiter
        self._thread_local = threading.local()
        self._ever_got_response = False
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # yt-dlp prints any cookie that it cannot parse
                self._clients = [Client(self._parameters, limiter)]
                self._cookies = self._clients[0].cookiejar
        except CookieLoadError, YoutubeDLError, ValueError, OSError:
            raise UserError("yt-dlp cannot start with these options or cookies: try them with yt-dlp itself.") from None

    def _client_for_this_thread(self) -> Client:
        if not hasattr(self._thread_local, "client"):
            client = Client(self._parameters | {"cookiefile": None, "cookiesfrombrowser": None}, self._limiter)
            client.cookiejar = self._cookies
            self._thread_local.client = client
            self._clients.append(client)
        return self._thread_local.client

    def _redact(self, message: str) -> str:
        return Redactor(self._parameters, [cookie.value for cookie in list(self._cookies)])(message)

    def _classify(self, error: Exception, client: Client) -> CrawlError:
        """Convert an exception into a `CrawlError` with a redacted message, or raise if the crawl cannot continue."""
        cause = getattr(error, "exc_info", (None, None))[1] or error
        if isinstance(cause, OSError) and cause.errno and not isinstance(cause, ConnectionError | TimeoutError):
            raise OSError(cause.errno, cause.strerror) from None  # a local fault, such as a full disk
        if client.request_errors and not client.got_response:
            last_error = client.request_errors[-1]
            detail = f"YouTube cannot be reached ({self._redact(str(last_error)):.150})"
            if self._ever_got_response and isinstance(last_error, TransportError):
                return CrawlError(SkipReason.RATE_LIMITED, detail)  # an outage in mid-crawl only pauses it
            raise UserError(f"{detail}: check the connection and the options.") from None
        if isinstance(error, CrawlError):
            error.detail = self._redact(error.detail)
            return error
        # The full message starts with the video's id or the user's query, which could match one of the patterns.
        message = getattr(cause, "orig_msg", None) or str(error)
        return CrawlError(_reason_for(message), self._redact(message))

    def run_with_retries[Result](self, operation: Callable[[Client, int], Result]) -> Result | CrawlError:
        """Call `operation(client, attempt)`, with `attempt` counted from 0, and return its result or its last error.

        A rate limit pauses the whole crawl, and another transient error delays only this thread. A permanent error or
        a live broadcast is not retried.
        """
        client = self._client_for_this_thread()
        for attempt in range(_MAX_ATTEMPTS):
            client.reset_tracking()
            try:
                result = operation(client, attempt)
            except CrawlStopped, UserError:
                raise
            except Exception as error:  # a page that has changed can make the extractor raise anything
                failure = self._classify(error, client)
            else:
                self._limiter.reset_backoff()
                return result
            finally:
                if client.got_response:
                    self._ever_got_response = True
            if failure.reason == SkipReason.RATE_LIMITED and not isinstance(failure, CaptionsRefused):
                self._limiter.pause(failure.detail, failure.retry_after)
            elif failure.reason.outcome == Outcome.REFUSED or failure.reason == SkipReason.LIVE:
                self._limiter.reset_backoff()
                break
            elif attempt + 1 < _MAX_ATTEMPTS:
                self._limiter.sleep(self._limiter.first_pause_seconds / _RETRY_DELAYS_PER_PAUSE * 2**attempt)
        return failure

    def close(self) -> None:
        for client in reversed(self._clients):
            client.close()
