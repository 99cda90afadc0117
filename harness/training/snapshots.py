"""A training's checkpoints, called snapshots here as `Checkpoint` is a pre-trained model.

A job that is resumed runs its `train` from the top, with the same seed. Each call of `fit` then takes up the last
snapshot of that call, so one that had finished costs only the reading of its weights.
"""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from harness.device import Device
from harness.store import Store
from reports.errors import DiskFull

log = logging.getLogger(__name__)
STATE_FILE = "state.safetensors"
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR2")]
"""Ctrl-C; the end of a job or its pre-emption; and the warning that submitit asks Slurm for."""
State = tuple[dict[str, Tensor], dict[str, Any]]
"""Tensors, and JSON data."""


class Snapshots:
    """Those of one job, and its clock, which goes on from a snapshot's time and stands still while one is written."""

    def __init__(self, store: Store, interval: float, device: Device) -> None:
        self.store, self.interval, self.clock = store, interval, device.clock
        self.started = self.saved = self.clock()
        self.fit, self.hardware = 0, [device.hardware]

    @property
    def seconds(self) -> float:
        return self.clock() - self.started

    @property
    def due(self) -> bool:
        return self.clock() - self.saved >= self.interval

    def begin_fit(self, restore: Callable[[State], bool]) -> None:
        """Move on to the job's next training. `restore` is offered its snapshot, and says whether that fits."""
        self.fit += 1
        for key in reversed(self._keys()):
            self.store.discard_damaged(key)
            if key not in self.store:
                continue
            entry = self.store.entry(key)
            if restore((load_file(self.store.folder(key) / STATE_FILE), entry["values"])):
                log.info("  Going on from update %d.", entry["step"])
                self.hardware = list(dict.fromkeys([*entry["hardware"], *self.hardware]))
                self.saved = self.clock()
                self.started = self.saved - entry["seconds"]
                return
            log.warning("  The checkpoint doesn't fit the model as it was built this time, so it is dropped.")
            self.store.remove(key)

    def save(self, step: int, state: State) -> None:
        """The one before stays until this one is whole. Without room for it, training goes on."""
        tensors, values = state
        seconds, earlier = self.seconds, self._keys()

        def write(folder: Path) -> dict[str, Any]:
            save_file({name: one.detach().cpu().contiguous() for name, one in tensors.items()}, folder / STATE_FILE)
            record = {"step": step, "seconds": seconds, "hardware": self.hardware, "values": values}
            return {"title": f"checkpoint at update {step}", **record}

        # On a GPU this training may not end as it did when the job's later ones began from it.
        for key in [key for key in self.store if int(key.partition("-")[0]) > self.fit]:
            self.store.remove(key)
        try:
            self.store.ensure(f"{self.fit}-{step:012}", write)
            for key in earlier:
                self.store.remove(key)
        except DiskFull:
            log.warning("  The disk of %s has no room for a checkpoint. Training goes on without.", self.store.root)
        self.saved = self.clock()
        self.started = self.saved - seconds

    def _keys(self) -> list[str]:
        return [key for key in self.store if key.startswith(f"{self.fit}-")]


@contextmanager
def ending_as_interrupted() -> Iterator[None]:
    """SIGTERM, which `bench status --cancel` sends, acts as Ctrl-C does, unless the program handles it itself."""
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Gathers the signals that stop a job, and passes them on at the end. The second of a kind acts at once."""
    arrived: list[int] = []
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    if threading.current_thread() is not threading.main_thread() or None in handlers.values():
        handlers = {}  # Python can't set them from here, or can't put them back

    def hold(number: int, frame: object) -> None:
        arrived.append(number)
        signal.signal(number, handlers[signal.Signals(number)])

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield arrived
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for held in arrived:
            signal.raise_signal(held)
