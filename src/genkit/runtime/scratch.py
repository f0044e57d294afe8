"""The hidden folder that an output is made in. Ctrl-C leaves none, and a kill's is swept up."""

import os
import platform
import shutil
import signal
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

# A lock on a folder is not seen across a network, so each machine sweeps only its own.
_PREFIX, _SUFFIX = f".genkit-{zlib.crc32(os.fsencode(platform.node())):08x}-", ".partial"
_STOPS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect once this is over."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()  # no other is interrupted
    stops = [n for n in _STOPS if is_main and signal.getsignal(n) is signal.default_int_handler]
    try:
        for number in stops:
            signal.signal(number, lambda number, frame: caught.append(number))
        yield
    finally:
        for number in stops:
            signal.signal(number, signal.default_int_handler)
        if caught:
            raise KeyboardInterrupt


@contextmanager
def folder_in(parent: Path) -> Iterator[Path]:
    sweep(parent.resolve())
    held = ExitStack()
    try:
        with uninterrupted():
            while True:
                made = TemporaryDirectory(_SUFFIX, _PREFIX, parent, ignore_cleanup_errors=True)
                folder = Path(held.enter_context(made))
                with suppress(OSError):  # where nothing can be locked, nothing is swept
                    held.enter_context(_locked(folder, wait=True))
                if folder.exists():  # another run may have swept it before it was locked
                    break
        yield folder
    finally:
        with uninterrupted():
            held.close()


@cache  # listing a folder for each of its pictures would take quadratic time
def sweep(parent: Path) -> None:
    """Remove what killed runs have left in it."""
    for folder in parent.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError), _locked(folder, wait=False):
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        raise OSError("Windows cannot lock a folder")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
