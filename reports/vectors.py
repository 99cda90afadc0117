"""One number for each example, or a yes or no for each of its labels, as a short text in `results.json`.

The numbers are little-endian float32, or float64 after `f8:`. After `bitsN:`, each row is a bit for each of N labels,
the highest first, filled up to whole bytes. The bytes are compressed with zlib, and written in URL-safe base64.
"""

import base64
import math
import re
import zlib

import numpy as np

from reports.errors import InputError

SINGLE, DOUBLE = np.dtype("<f4"), np.dtype("<f8")
DOUBLE_MARK = "f8:"
BITS_MARK = re.compile(r"bits(\d{1,5}):")
"""With the number of labels."""
RESOLUTION = 1e-6
"""Of the values' range. Where float32 is coarser, as for times of day in seconds since 1970, they take float64."""


def pack(values: np.ndarray) -> str:
    if np.ndim(values) == 2:
        return f"bits{values.shape[1]}:{_text(np.packbits(values, axis=1))}"
    exact = np.asarray(values, DOUBLE)
    single = exact.astype(SINGLE)
    has_range = len(exact) > 0 and np.isfinite(exact).all()
    if has_range and np.abs(single - exact).max() > RESOLUTION * np.ptp(exact):
        return DOUBLE_MARK + _text(exact)
    return _text(single)


def _text(values: np.ndarray) -> str:
    return base64.urlsafe_b64encode(zlib.compress(values.tobytes())).decode()


def unpack(text: str, count: int) -> np.ndarray:
    if mark := BITS_MARK.match(text):
        labels = int(mark[1])
        width = math.ceil(labels / 8)
        packed = _numbers(text[mark.end() :], np.dtype("u1"), count * width).reshape(count, width)
        return np.unpackbits(packed, axis=1, count=labels).astype(bool)
    return _numbers(text.removeprefix(DOUBLE_MARK), DOUBLE if text.startswith(DOUBLE_MARK) else SINGLE, count)


def _numbers(text: str, number: np.dtype, count: int) -> np.ndarray:
    try:
        compressed = base64.urlsafe_b64decode(text)
        raw = zlib.decompressobj().decompress(compressed, number.itemsize * count + 1)
        return np.frombuffer(raw, number).reshape(count)
    except (ValueError, zlib.error) as error:
        raise InputError(f"A run's labels or predictions are damaged ({error}). Run the sweep again.") from error
