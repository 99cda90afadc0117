"""The pre-trained models of a sweep: each at one commit, with its pooling, and at its length for a task."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from harness.models.checkpoint import Checkpoint
from harness.sweep.config import PAPERS_LENGTH, Config
from harness.sweep.ledger import SweepRecord
from harness.sweep.lengths import covering, without_outliers
from harness.tasks.catalog import TaskData


class Checkpoints:
    """Reads each once. Those of an `earlier` sweep are taken as it took them."""

    def __init__(self, config: Config, earlier: SweepRecord | None) -> None:
        self.config = config
        self.revisions = dict(earlier.revisions) if earlier else {}
        self.by_first_token: set[str] = set()
        if earlier and earlier.config.get("pooling", "trained") == config.pooling:
            self.by_first_token = set(earlier.revisions) - set(earlier.mean_pooled)
        self.find = cache(self._find)

    def for_task(self, data: TaskData) -> Callable[..., Checkpoint]:
        """Gives a model by its name. Methods are handed this, so it keeps no scored row."""
        return cache(partial(self._at_its_length, replace(data, scored={})))

    def _find(self, name: str, fine_tuned: bool, length: int | None, *, or_less: bool = False) -> Checkpoint:
        found = Checkpoint.find(name, length, fine_tuned=fine_tuned, commit=self.revisions.get(name), or_less=or_less)
        self.revisions[name] = found.revision  # for the same model at another length
        if not fine_tuned and (self.config.pooling == "first" or name in self.by_first_token):
            return replace(found, pooling="first")
        return found

    def _at_its_length(self, data: TaskData, name: str, *, fine_tuned: bool = False) -> Checkpoint:
        config = self.config
        if config.max_length:
            return self.find(name, fine_tuned, config.max_length)
        reader = partial(self.find, name, fine_tuned, or_less=True)
        own_data = data.task.name in config.data
        if fine_tuned:
            model = self.find(name, fine_tuned, None)
        elif config.baseline:
            model = reader(self._at_its_length(data, config.baseline, fine_tuned=True).tokenizer.max_length)
        elif own_data:
            model = covering(reader, partial(self.find, config.backbone, False, or_less=True), data)
        else:
            model = reader(PAPERS_LENGTH)
        return without_outliers(model, reader, data) if own_data else model
