"""`bench cache`: what the store holds, and making room in it."""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import Timeout
from rich.filesize import decimal
from tabulate import tabulate

from harness.store import ENTRY_FILE, Store
from harness.sweep.executors.status import under_way
from harness.sweep.ledger import Ledger
from reports.errors import InputError
from reports.folder import read_results, run_folder
from reports.records import CLOCKS, Record

DAY_SECONDS = 86_400
KEY = re.compile("[0-9a-f]{24}")
"""The store may lie among the user's own folders, so only one that is named as a key is taken for the store's."""
KINDS = {"parameters": "model", "identity": "tensors", "model": "trace", "value": "measurement", "score": "trial"}
"""By the first of these fields that an entry has."""


class Item(Record):
    """A folder of the store."""

    kind: str
    """`model`, `tensors`, `trace`, `measurement`, `trial`, `checkpoint`, `draft`, a sweep's `logs`, or `unknown`."""
    key: str
    title: str
    folder: Path
    size_bytes: int
    unused_days: float
    damage: str = ""


class Inventory(Record):
    store: Path
    items: list[Item]
    """The largest first."""
    free_bytes: int

    @property
    def size_bytes(self) -> int:
        return sum(item.size_bytes for item in self.items)

    def describe(self) -> str:
        lines = [
            (item.title, item.kind, decimal(item.size_bytes), f"{item.unused_days:.0f} days", item.key)
            for item in self.items
        ]
        parts = []
        if lines:
            parts.append(tabulate(lines, ("entry", "kind", "size", "unused for", "key"), disable_numparse=True) + "\n")
        parts += [item.damage for item in self.items if item.damage]
        total = f"{len(lines)} items, {decimal(self.size_bytes)}, in {self.store}; {decimal(self.free_bytes)} free."
        return "\n".join([*parts, total])


def list_cache(cache_dir: Path | str | None = None, *, verify: bool = False) -> Inventory:
    """All that the store holds. `verify` reads every file, and names those that fail their checksum."""
    store = Store.open(cache_dir)
    return _inventory(store, list(_items(store, verify)))


def prune_cache(
    cache_dir: Path | str | None = None,
    *,
    unused_days: float = 30,
    keep: Sequence[Path | str] = (),
    verify: bool = False,
    dry_run: bool = False,
) -> Inventory:
    """Remove what has not been used for that long, drafts, and with `verify` what is damaged. Gives what is removed.

    Whatever a sweep under way or one of the runs in `keep` needs stays, as does an entry that is being made.
    """
    if not unused_days >= 0:
        raise InputError(f"Bad value {unused_days} for --unused-days: give 0 or more.")
    store = Store.open(cache_dir)
    kept, removed = _needed(store, keep), []
    for item in list(_items(store, verify)):
        unwanted = item.unused_days >= unused_days and item.key not in kept
        if unwanted or item.damage or item.kind == "draft":
            lock = Ledger(store, item.key).lock() if item.kind == "logs" else store.lock(item.key)
            with suppress(Timeout), lock.acquire(blocking=False):
                if not dry_run:
                    (item.folder / ENTRY_FILE).unlink(missing_ok=True)  # first, so that no half of it passes for whole
                    shutil.rmtree(item.folder, ignore_errors=True)
                removed.append(item)
    return _inventory(store, removed)


def _needed(store: Store, runs: Sequence[Path | str]) -> set[str]:
    """The keys of models, of all that they were made from, of their traces, and of what their targets rest on."""
    ledgers = [ledger for ledger in Ledger.all(store) if under_way(ledger)]
    rows = []
    for folder in map(run_folder, runs):
        ledger = Ledger.of(store, folder)
        if ledger.began:
            ledgers.append(ledger)
        if not ledger.began or (folder / "results.json").exists():
            rows += read_results(folder).rows
    wanted = [row.model_key for row in rows if row.model_key]
    wanted += [key for ledger in ledgers for key in (ledger.name, *ledger.jobs)]
    needed = set()
    while wanted:
        key = wanted.pop()
        needed.add(key)
        wanted += store.entry(key).get("identity", {}).get("inputs", {}).values()
    entries = {key: store.entry(key) for key in store}
    needed |= {key for key, entry in entries.items() if entry.get("model") in needed}
    matches = {row.match for row in rows} | {ledger.sweep.config["match"] for ledger in ledgers}
    if not matches.isdisjoint(CLOCKS):  # a measurement names no run, so all of them stay
        needed |= {key for key, entry in entries.items() if "value" in entry}
    return needed


def _items(store: Store, verify: bool) -> Iterator[Item]:
    found = [("logs", ledger.folder, f"the sweep into {ledger.sweep.out}", "") for ledger in Ledger.all(store)]
    for key in filter(KEY.fullmatch, store):
        entry = store.entry(key)
        kind = next((kind for field, kind in KINDS.items() if field in entry), "unknown")
        damage = store.damage(key) if verify or not entry else ""
        found.append((kind, store.folder(key), entry.get("title", ""), damage))
    for job in map(Store, _keyed(store.unfinished("").root)):
        damage = " ".join(filter(None, map(job.damage, job))) if verify else ""
        found.append(("checkpoint", job.root, "an unfinished training", damage))
    found += [("draft", at, "an entry in the making", "") for at in _keyed(store.draft(""))]
    for kind, folder, title, damage in found:
        with suppress(FileNotFoundError):  # a run may remove it meanwhile
            stats = [path.stat() for path in (folder, *folder.rglob("*")) if not path.is_symlink()]
            last_used = max(stat.st_mtime for stat in stats)
            yield Item(
                kind=kind,
                key=folder.name,
                title=title,
                folder=folder,
                size_bytes=sum(stat.st_size for stat in stats),
                unused_days=max(time.time() - last_used, 0) / DAY_SECONDS,
                damage=damage,
            )


def _keyed(folder: Path) -> list[Path]:
    """The store's own folders within one of its parts."""
    if not (folder.parent / "entries").is_dir():  # it is no store
        return []
    return [path for path in folder.glob("*") if KEY.fullmatch(path.name)]


def _inventory(store: Store, items: list[Item]) -> Inventory:
    return Inventory(
        store=store.root, items=sorted(items, key=lambda item: -item.size_bytes), free_bytes=store.free_bytes
    )
