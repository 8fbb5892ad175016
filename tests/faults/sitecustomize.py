"""With this folder on PYTHONPATH, the nth use of storage by any of a build's processes goes wrong. See breaking.py."""

import errno
import json
import os
import signal
from contextlib import contextmanager


def install(kind, at, counter):
    import psutil

    from owsmith.io import storage

    driver = int(os.environ.setdefault("FAULT_DRIVER", str(os.getpid())))

    def step(writes=False):
        is_worker = os.getpid() != driver
        if (kind == "full disk" and not writes) or (kind == "killed worker" and not is_worker):
            return
        with open(counter, "ab", buffering=0) as file:
            letter = b"w" if writes else b"r"
            file.write(letter.upper() if is_worker else letter)  # a write or any other use, by a worker or the driver
            count = file.tell()
        if kind == "full disk" and count >= at:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if count == at and kind == "storage error":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        if count == at:
            psutil.Process(os.getpid() if kind == "killed worker" else driver).send_signal(
                signal.SIGINT if kind == "Ctrl-C" else signal.SIGKILL
            )

    class Reading:
        """A file whose reading counts as one use of storage, some way into it."""

        def __init__(self, file):
            self.file, self.reads = file, 0

        def __getattr__(self, name):
            return getattr(self.file, name)

        def __iter__(self):
            return iter(self.file)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def read(self, *size):
            self.reads += 1
            if self.reads in (2, 4):
                step()
            return self.file.read(*size)

    def counted(function, wrap=lambda result: result):
        return lambda *arguments, **options: (step(), wrap(function(*arguments, **options)))[1]

    @contextmanager
    def open_to_write(path, real=storage.open_to_write):
        step(writes=True)
        with real(path) as file:
            yield file
            step(writes=True)

    storage.open_to_write, storage.open_to_read = open_to_write, counted(storage.open_to_read, Reading)
    for name in ("move", "remove_file", "file_info", "list_folder"):
        setattr(storage, name, counted(getattr(storage, name)))


if "FAULT" in os.environ:
    install(*json.loads(os.environ["FAULT"]))
