"""Run a job on the fixture's YouTube, and kill it with its workers after one call of a function: JOB FUNCTION."""

import os
import pkgutil
import signal
import sys

import youtube

import owsmith

if __name__ == "__main__":
    owner_name, _, name = sys.argv[2].rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    function = getattr(owner, name)

    def fatal(*arguments, **options):
        function(*arguments, **options)
        os.killpg(0, signal.SIGKILL)

    setattr(owner, name, fatal)
    youtube.busy_site().install(setattr)
    owsmith.run_job(sys.argv[1], progress=True)
