"""The errors that a user can mend."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """A bad value, file, model or device. The message names it and the way out; the command line exits with 2."""


class DiskFull(OSError):
    """There is no room to write. Every later job would fail too, so a sweep stops."""


@contextmanager
def needing_room(folder: Path) -> Iterator[None]:
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:  # safetensors has an error of its own, which carries only the system's words
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        raise DiskFull(
            f"The disk of {folder} is full. What was finished is kept: free some space (see `bench cache`), and "
            "repeat the command."
        ) from error
