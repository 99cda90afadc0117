"""One number for each example, as a short text in `results.json`."""

import base64
import zlib

import numpy as np

from reports.errors import InputError

NUMBER = np.dtype("<f4")


def pack(values: np.ndarray) -> str:
    return base64.urlsafe_b64encode(zlib.compress(np.asarray(values, NUMBER).tobytes())).decode()


def unpack(text: str, count: int) -> np.ndarray:
    try:
        raw = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), NUMBER.itemsize * count + 1)
        return np.frombuffer(raw, NUMBER).reshape(count)
    except (ValueError, zlib.error) as error:
        raise InputError(f"A run's labels or predictions are damaged ({error}). Run the sweep again.") from error
