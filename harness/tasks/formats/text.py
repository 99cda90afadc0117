"""Opening a text file."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from harness.errors import describe
from reports.errors import InputError

ENCODINGS = (
    "Give its encoding, such as --encoding utf-16 (Excel's Unicode text), --encoding cp1252 (Excel's CSV) "
    "or --encoding latin-1."
)


@contextmanager
def open_text(path: Path, encoding: str, first_line: int = 1) -> Iterator[TextIO]:
    """The file from `first_line` on, without a byte-order mark and with every kind of line end read as a line feed."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    name = encoding.removesuffix("-sig")
    try:
        with opener(path, "rt", encoding=encoding) as file:
            start = file.read(2)
            if "\0" in start:
                raise InputError(f"{path} is not {name} text: it starts with NUL characters. {ENCODINGS}")
            file.seek(0)
            if start.startswith("\ufeff"):
                file.read(1)
            for _ in range(1, first_line):
                file.readline()
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not {name} text ({describe(error)}). {ENCODINGS}") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Can't unpack {path} ({describe(error)}). It must be a whole gzip file.") from error


def count_lines(path: Path, encoding: str, quoted: bool) -> int:
    """The line ends, or with `quoted` those outside quotation marks. Far quicker than parsing."""
    lines, inside = 0, 0
    with open_text(path, encoding) as file:
        while block := file.read(2**20):
            parts = block.split('"') if quoted else [block]
            # Every other part is outside quotation marks. `inside` is 1 where the block starts within them.
            lines += "".join(parts[inside::2]).count("\n")
            inside = (inside + len(parts) - 1) % 2
    return lines
