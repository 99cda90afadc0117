"""Telling accelbench's own files from a user's. A command replaces or deletes only the first kind, and never an input.

A file is known by its name and its form, not by a list beside it, so one that was copied or committed is still known.
"""

import mmap
import re
from collections.abc import Iterable
from pathlib import Path

from reports.errors import InputError

MARKDOWN = rb"(\*\*.+\*\*\r?\n\r?\n(\|.*\n)+\s*(- .*\n\s*)*)+\Z"
"""Tables, each with a bold caption and a list of notes, and nothing else."""
FORMS = {
    "results.csv": rb"task,split,method,target,match,seed,status,reason,[\w,]+,difference_high\r?\n",
    "settings.toml": rb"# The settings of this folder's results\. accelbench replaces this file",
    "table.md": rb"(?=\*\*(Score in percent \(|Score \\\[95%|Test-set score in|Published, not measured))" + MARKDOWN,
    "*.md": MARKDOWN,
    "*.tex": rb"(?s)% Needs \\usepackage\{booktabs,graphicx\}\.\s+\\begin\{table\*\}\[tp\].*\\end\{table\*\}\s*\Z",
    "*.html": rb"(?s)<!doctype html>.{,300}<title>accelbench: .*</html>\s*\Z",
    "*.json": rb'\{\s*"format_version":\s*\d+,',
    # An archive is known by its first member.
    "*.npz": rb"(?s)PK\x03\x04.{26}ids\.npy",
    "*.zip": rb"(?s)PK\x03\x04.{26}[\w-]+\.tsv",
    # A figure is Matplotlib's, and 3.3 inches wide: 237.6 points, or 990 pixels.
    "*.svg": rb'(?s)<\?xml.{,300}<svg xmlns:xlink="[^"]+" width="237\.6pt".{,600}Matplotlib',
    "*.pdf": rb"(?s)%PDF(?=.*/Creator \(Matplotlib).*/MediaBox\s+\[\s+0\s+0\s+237\.6\s",
    "*.png": rb"(?s)\x89PNG.{8}IHDR\x00\x00\x03\xde.{,100}Matplotlib",
}
"""Of the files in the folders that commands write. The first name that fits counts. A form is never narrowed."""
JUNIT = rb'<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="accelbench"'


def is_own(file: Path, form: bytes | None = None) -> bool:
    """Whether it is a plain file in that form, by default its name's; or an empty one, with nothing to lose."""
    if file.is_symlink() or not file.is_file():
        return False
    if not file.stat().st_size:
        return True
    form = form or next(form for name, form in FORMS.items() if file.match(name))
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.match(form, content))


def check_own(
    files: Iterable[Path], inputs: Iterable[Path | str] = (), *, flag: str = "--out", form: bytes | None = None
) -> None:
    """Fail if writing these files would replace one that accelbench didn't write, or one that the command reads.

    Args:
        inputs: Files and model folders. A name that is no path here, such as one on the Hub, is passed over.
        flag: What says where to write.
    """
    named = (Path(name).expanduser() for name in inputs if name)
    present = [path for path in named if path.exists()]
    for file in files:
        if file.parent.exists() and not file.parent.is_dir():
            raise InputError(f"{file.parent} is a file, where a folder is needed. Move it, or give another {flag}.")
        # A model is known by a hash of its folder's JSON files, among others.
        if file.suffix == ".json" and _among(file.parent, present):
            raise InputError(f"{file.parent} is a model that is being read, and would be changed. Give another {flag}.")
        if _among(file, present):
            raise InputError(f"{file} is being read, and would be replaced. Give another {flag}.")
        if (file.exists() or file.is_symlink()) and not is_own(file, form):
            raise InputError(
                f"{file} would be replaced, and accelbench did not write it as it stands. Move it, or give another "
                f"{flag}."
            )


def _among(path: Path, others: list[Path]) -> bool:
    return path.exists() and any(path.samefile(other) for other in others)
