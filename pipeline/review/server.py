"""Run the review's web server, on the loopback interface only."""

import socket
import threading
import webbrowser
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from owsmith.io import storage
from owsmith.pipeline.review.app import Review
from owsmith.schemas.errors import UserError, error_cause


def review(
    folder: storage.StrPath,
    *,
    media: storage.Paths = (),
    port: int = 0,
    open_browser: bool = True,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve a web page for hearing a corpus or an audit and deciding on its lines, until Ctrl-C.

    Args:
        folder: A corpus, or the folder of an audit. Each decision is saved at once to `overrides.csv` there.
        media: Where the input is now, if it has moved.
        port: The port to listen on, or 0 for any free one.
        open_browser: Whether to open the page in the default browser.
        on_ready: Called with the page's address once it can be opened.

    Raises:
        UserError: If the folder has no ledger, the media is missing, or the port cannot be used.
    """
    media_paths = storage.existing_paths(media, "media")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {port} cannot be used ({error_cause(error)}): give --port another.") from error
    with listener, closing(Review(storage.absolute(folder), media_paths)) as opened, suppress(KeyboardInterrupt):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        on_ready(address)
        if open_browser:
            # A browser in the terminal would wait for the page, and the server for the browser.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        config = uvicorn.Config(opened.app(), log_config=None, access_log=False, timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])
