"""One number for each example, as a short text in `results.json`."""

import base64
import zlib

import numpy as np

from reports.errors import InputError

SINGLE, DOUBLE = np.dtype("<f4"), np.dtype("<f8")
RESOLUTION = 1e-6
"""Of the values' range. Where float32 is coarser, as for times of day in seconds since 1970, they take float64."""


def pack(values: np.ndarray) -> str:
    exact = np.asarray(values, DOUBLE)
    single = exact.astype(SINGLE)
    too_coarse = len(exact) > 0 and np.abs(single - exact).max() > RESOLUTION * np.ptp(exact)
    return base64.urlsafe_b64encode(zlib.compress((exact if too_coarse else single).tobytes())).decode()


def unpack(text: str, count: int) -> np.ndarray:
    try:
        raw = zlib.decompressobj().decompress(base64.urlsafe_b64decode(text), DOUBLE.itemsize * count + 1)
        return np.frombuffer(raw, DOUBLE if len(raw) == DOUBLE.itemsize * count else SINGLE).reshape(count)
    except (ValueError, zlib.error) as error:
        raise InputError(f"A run's labels or predictions are damaged ({error}). Run the sweep again.") from error
