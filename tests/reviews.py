"""Start the review's server and a browser, for the tests of the two web pages."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = """</script><img src=x onerror="window.attacked=1">'"><script>window.attacked=1</script>"""


@contextmanager
def chromium():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def watched_page(browser):
    """Return a new page, and a list of all that it logs or asks for."""
    page, events = browser.new_page(), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))
    return page, events


@contextmanager
def served(folder, *options):
    """Run `owsmith review`, and yield its process and its address."""
    command = [sys.executable, "-m", "owsmith", "review", folder, "--no-browser", *options]
    with subprocess.Popen(list(map(os.fspath, command)), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, server.stdout.readline().strip()
        finally:
            server.terminate()
