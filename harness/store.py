"""The store: one folder per key, for trained models, tensors and traces, each with its checksums.

`entries/<key>/` holds a result, with the checksums in `entry.json`. `unfinished/` has trainings' checkpoints, `sweeps/`
logs, `rates/` the machine's speed for budgets, and `drafts/` and `locks/` what is being written.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from harness.digest import digest
from reports.errors import InputError, needing_room
from reports.files import is_outdated, read_record, write_file
from reports.records import Versioned

log = logging.getLogger(__name__)
FORMAT_FILE, ENTRY_FILE = "store.json", "entry.json"


class StoreFormat(Versioned):
    """What `store.json` holds. Its version stands for the files in the entries, and for the sweeps' ledgers.

    An entry is never rewritten, so a store also holds entries of every earlier version.
    """

    format_version: int = 2


@dataclass(frozen=True)
class Store:
    """An entry appears whole or not at all, and is never changed afterwards."""

    root: Path

    @classmethod
    def open(cls, root: Path | str | None = None) -> "Store":
        """By default, that of BENCH_CACHE_DIR or the user's own. One in a newer format is refused."""
        root = root or os.environ.get("BENCH_CACHE_DIR") or user_cache_path("accelbench")
        store = cls(Path(root).expanduser())
        if (store.root / FORMAT_FILE).exists():
            read_record(StoreFormat, store.root / FORMAT_FILE)
        return store

    def create(self) -> None:
        """Before anything is written. An older store takes today's version, as an older reader must now keep off."""
        file = self.root / FORMAT_FILE
        if not file.exists() or is_outdated(StoreFormat, file):
            with needing_room(self.root):
                (self.root / "entries").mkdir(parents=True, exist_ok=True)
            write_file(file, StoreFormat().model_dump_json())

    @property
    def free_bytes(self) -> int:
        folders = (self.root, *self.root.absolute().parents)
        nearest = next(folder for folder in folders if folder.exists())
        return shutil.disk_usage(nearest).free

    def folder(self, key: str) -> Path:
        return self.root / "entries" / key

    def draft(self, key: str) -> Path:
        return self.root / "drafts" / key

    def unfinished(self, key: str) -> "Store":
        """Where the maker of an entry keeps what it can go on from. It is emptied once the entry is there."""
        return Store(self.root / "unfinished" / key)

    def __contains__(self, key: str) -> bool:
        return (self.folder(key) / ENTRY_FILE).exists()

    def __iter__(self) -> Iterator[str]:
        return (file.parent.name for file in sorted(self.root.glob(f"entries/*/{ENTRY_FILE}")))

    def entry(self, key: str) -> dict[str, Any]:
        """What the entry's maker recorded about it, and the checksums of its `files`. Empty if that can't be read."""
        with suppress(FileNotFoundError, ValueError):
            entry = json.loads((self.folder(key) / ENTRY_FILE).read_text("utf-8"))
            if isinstance(entry, dict) and entry.pop("checksum", None) == digest(entry):
                return entry
        return {}

    def content(self, key: str) -> str:
        """A hash of the entry's files. A model that is made again on a GPU has its old key, and other weights."""
        return digest(self.entry(key).get("files"))

    def damage(self, key: str) -> str:
        """Which entry it is and what is wrong with it; empty for one that is sound or absent."""
        if key not in self:
            return ""
        entry, folder = self.entry(key), self.folder(key)
        wrong = [ENTRY_FILE]
        if entry:
            wrong = [name for name, known in entry["files"].items() if _checksum(folder / name) != known]
        if not wrong or key not in self:  # a training removes its older checkpoint while it is being read
            return ""
        return f"The stored entry {entry.get('title', key)!r} is damaged: {folder / wrong[0]} fails its checksum."

    def sound_folder(self, key: str) -> Path:
        """Of an entry that must be there."""
        problem = self.damage(key) if key in self else f"The store {self.root} has lost the entry {key}."
        if problem:
            raise InputError(f"{problem} Repeat `bench run` to make it again.")
        self.mark_used(key)
        return self.folder(key)

    def mark_used(self, key: str) -> None:
        """Pruning goes by the last use."""
        with suppress(OSError):  # it may be absent, or another user's
            os.utime(self.folder(key))

    def discard_damaged(self, key: str) -> None:
        if not self.damage(key):
            return
        with self._held(key):
            damage = self.damage(key)  # another run may have made it again meanwhile
            if damage:
                log.warning("%s It is removed, to be made again.", damage)
                self._delete(key)

    def remove(self, key: str) -> None:
        with self._held(key):
            self._delete(key)

    def ensure(self, key: str, make: Callable[[Path], dict[str, Any]]) -> Path:
        """The entry's folder. If there is no sound one, `make` fills an empty one and returns the entry's record.

        A process that wants an entry which another is making waits for it.
        """
        self.discard_damaged(key)
        if key not in self:
            self.create()
            with needing_room(self.root), self._held(key):
                if key not in self:
                    self._make(key, make)
        return self.sound_folder(key)

    def lock(self, key: str) -> FileLock:
        """Held by whoever makes or removes the entry. The system lets go of it when a process dies."""
        return FileLock(self.root / "locks" / key)

    @contextmanager
    def _held(self, key: str) -> Iterator[None]:
        lock = self.lock(key)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("  Another run is at work on this. Waiting for it.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _make(self, key: str, make: Callable[[Path], dict[str, Any]]) -> None:
        draft = self.draft(key)
        for leftover in (draft, self.folder(key)):
            shutil.rmtree(leftover, ignore_errors=True)
            leftover.parent.mkdir(exist_ok=True)
        try:
            draft.mkdir()
            entry = json.loads(json.dumps(make(draft)))  # as it will be read, for its checksum
            entry["files"] = {file.name: _checksum(file) for file in sorted(draft.iterdir())}
            (draft / ENTRY_FILE).write_text(json.dumps(entry | {"checksum": digest(entry)}, indent=1), "utf-8")
            for name in entry["files"]:
                shutil.copymode(draft / ENTRY_FILE, draft / name)  # safetensors' files are for their owner alone
            draft.rename(self.folder(key))
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(self.unfinished(key).root, ignore_errors=True)

    def _delete(self, key: str) -> None:
        (self.folder(key) / ENTRY_FILE).unlink(missing_ok=True)  # first, so that no half of it passes for whole
        shutil.rmtree(self.folder(key), ignore_errors=True)


def _checksum(file: Path) -> str | None:
    """SHA-256. A process reads a file once, for as long as it stays as it is."""
    try:
        stat = file.stat()
        return _sha256(file, stat.st_ino, stat.st_size, stat.st_ctime_ns)
    except (FileNotFoundError, IsADirectoryError):
        return None


@cache
def _sha256(file: Path, *state: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
