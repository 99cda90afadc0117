"""Training a job again, stopped and resumed on the way."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.store import Store
from harness.sweep.graph import Node


class Stop(BaseException):
    """Like a signal, it passes a method's `except Exception`."""


@dataclass(frozen=True)
class Stopping(Store):
    """Stops a job that many updates into each of its trainings, once it holds their checkpoint."""

    after: int | None
    """None for never."""

    def unfinished(self, key: str) -> Store:
        return Stopping(super().unfinished(key).root, self.after)

    def ensure(self, key: str, make: Callable[[Path], dict[str, Any]]) -> Path:
        folder = super().ensure(key, make)
        if self.after is not None and self.entry(key).get("step") == self.after:
            raise Stop
        return folder


def retrained_with_stops(node: Node, store: Store, scratch: Path, after: int | None = 2) -> dict[str, str]:
    """The checksums of its files. `store` holds its inputs."""
    stopping = Stopping(scratch, after)
    for key in {need.key for need in node.inputs.values()}:
        shutil.copytree(store.folder(key), stopping.folder(key))
    node = replace(node, experiment=replace(node.experiment, checkpoint_seconds=0))
    while node.key not in stopping:
        with suppress(Stop):
            node.train(stopping)
    return stopping.entry(node.key)["files"]
