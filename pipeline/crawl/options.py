"""Parse the user's yt-dlp options, and keep the secrets in them out of anything that is stored or shown."""

import contextlib
import io
import optparse
import re
from collections.abc import Iterable, Sequence
from typing import Any

import yt_dlp
from yt_dlp.globals import plugin_dirs

from owsmith.schemas.errors import UserError

# The parameters that a user may not set, by yt-dlp's names. They change what is fetched or stored, or print secrets.
_FORBIDDEN_PARAMETERS = re.compile(
    r"format.*|outtmpl|paths|postprocessors|write(?!_pages).*|subtitles.*|allsubtitles|external_downloader|download_.*"
    r"|simulate|skip_download|test|ignore_no_formats_error|allowed_extractors|allow_unplayable_formats|playlist.*"
    r"|write_pages|dump_.*|debug_printtraffic|force(print|json|url)|print_to_file|max_downloads|break_.*|wait_for_video"
)
_FIXED_PARAMETERS = {
    "allowed_extractors": [r"youtube(:(tab|playlist|search_url))?(\+.*)?"],  # a plugin adds its name after a plus
    "ignoreerrors": False,
    "noplaylist": True,
    "nopart": False,
    "noprogress": True,
    "verbose": False,
    "color": "never",
    "postprocessors": [],
    "writesubtitles": True,  # or yt-dlp does not warn of the captions that it left out for want of a PO token
}
_URL = re.compile(r"\b[a-z][\w+.-]{1,20}://[^\s'\"]+|(?<=url: )\S+|[\w.-]+\.googlevideo\.com", re.I)
_IP_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(\.\d{1,3}){3}\b|(?<!\w)([0-9a-f]{0,4}(:|%3A)){2,8}[0-9a-f]{0,4}", re.I)
_ERROR_PREFIX = re.compile(r"^ERROR: (\[\S+\] )?(\S+: )?")  # with the extractor's name and the video's id
_MIN_SECRET_CHARS = 4
_MAX_MESSAGE_CHARS = 300


def _parse_options(arguments: Sequence[str]) -> Any:
    try:
        # With --verbose, parsing prints the options.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return yt_dlp.parse_options(list(arguments))
    except (optparse.OptParseError, SystemExit) as error:
        cause = str(error).strip().rpartition("error: ")[2].partition("=")[0]  # a value may be a secret
        raise UserError(f"yt-dlp does not take the options after `--` ({cause:.100}): see `yt-dlp --help`.") from None


def _extractor_args(user_args: dict[str, Any]) -> dict[str, Any]:
    """Return the user's extractor arguments, with the crawl's defaults for YouTube."""
    youtube = dict(user_args.get("youtube", {}))
    if "lang" in youtube:
        raise UserError("yt-dlp finds the licence only on a page in English: leave the `lang` extractor argument out.")
    defaults = {
        # The first gets round age checks. The second costs two more requests, for audio that the other client has too.
        "player_client": ["default", "-web_embedded", "-tv_samsung"],
        "skip": ["hls", "dash"],  # manifests, whose formats are never used
        "raise_incomplete_data": ["true"],  # or a listing ends silently at a damaged page
    }
    return user_args | {"youtube": defaults | youtube}


def yt_dlp_parameters(arguments: Sequence[str]) -> dict[str, Any]:
    """Convert yt-dlp's command-line options into parameters for `YoutubeDL`, with the crawl's own added.

    Raises `UserError` for an option that yt-dlp rejects or that the crawl must control.
    """
    parsed = _parse_options(arguments)
    parameters = parsed.ydl_opts
    yt_dlp_defaults = _parse_options([]).ydl_opts
    set_by_user = [name for name in parameters if parameters[name] != yt_dlp_defaults[name]]
    if parsed.urls:
        raise UserError("Only yt-dlp's options may follow `--`: give the seeds before it.")
    for name in set_by_user:
        if _FORBIDDEN_PARAMETERS.fullmatch(name):
            raise UserError(f"The crawl sets yt-dlp's `{name}` itself: leave that option out.")
    extractor_args = _extractor_args(parameters["extractor_args"] or {})
    defaults = {
        "geo_bypass": False,  # otherwise yt-dlp tries to get round regional blocks
        "retries": 3,
        "retry_sleep_functions": {"http": lambda n: 2.0**n},  # yt-dlp passes `n` by keyword
    }
    plugin_dirs.value = parsed.options.plugin_dirs  # the one option that yt-dlp keeps outside its parameters
    parameters |= {name: value for name, value in defaults.items() if name not in set_by_user}
    return parameters | _FIXED_PARAMETERS | {"extractor_args": extractor_args}


class Redactor:
    """Remove URLs, IP addresses, cookies and credentials from yt-dlp's messages.

    The messages quote signed URLs, which contain the user's IP address, and sometimes a proxy's password.
    """

    def __init__(self, parameters: dict[str, Any], cookies: Iterable[str]) -> None:
        values = [parameters.get("username"), parameters.get("password"), *cookies]
        values += parameters["http_headers"].values()
        values += parameters["extractor_args"]["youtube"].get("po_token", ())
        for proxy in (parameters.get("proxy"), parameters.get("geo_verification_proxy")):
            if proxy:
                values += [proxy, *re.split(r"[:@/]+", proxy)[1:]]  # and its user, password, host and port
        secrets = {value for value in values if value and len(value) >= _MIN_SECRET_CHARS}
        self._secrets = sorted(secrets, key=len, reverse=True)  # one may contain another

    def __call__(self, message: str) -> str:
        message = _URL.sub("<address>", _ERROR_PREFIX.sub("", message))
        for secret in self._secrets:
            message = message.replace(secret, "<private>")
        return " ".join(_IP_ADDRESS.sub("<address>", message).split())[:_MAX_MESSAGE_CHARS]
