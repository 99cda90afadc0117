"""The store: one folder per key, for trained models, tensors and traces."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

STORE_VERSION = 1
ENTRY_FILE = "entry.json"


@dataclass(frozen=True)
class Store:
    """An entry appears whole or not at all, and is never changed afterwards."""

    root: Path

    def folder(self, key: str) -> Path:
        return self.root / f"v{STORE_VERSION}" / key

    def __contains__(self, key: str) -> bool:
        return (self.folder(key) / ENTRY_FILE).exists()

    def entry(self, key: str) -> dict[str, Any]:
        """What the entry's maker recorded about it."""
        return json.loads((self.folder(key) / ENTRY_FILE).read_text("utf-8"))

    def remove(self, key: str) -> None:
        with FileLock(self.folder(key).with_suffix(".lock")):
            (self.folder(key) / ENTRY_FILE).unlink(missing_ok=True)  # first, so that no half of it passes for whole
            shutil.rmtree(self.folder(key), ignore_errors=True)

    def ensure(self, key: str, make: Callable[[Path], dict[str, Any]]) -> Path:
        """The entry's folder. If there is none, `make` fills an empty one and returns the entry's record.

        A process that wants an entry which another is making waits for it.
        """
        folder = self.folder(key)
        if key in self:
            return folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if key not in self:
                draft = folder.with_suffix(".draft")
                for leftover in (draft, folder):
                    shutil.rmtree(leftover, ignore_errors=True)
                draft.mkdir()
                try:
                    (draft / ENTRY_FILE).write_text(json.dumps(make(draft), indent=1), "utf-8")
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
        return folder
