"""A finished run, with its way back to the models and data that it used."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

from harness.config import Config
from harness.planning import Plan, plan
from harness.store import Store
from reports.errors import InputError
from reports.folder import read_local, read_results, run_folder
from reports.records import Row


class StoredRun:
    """`cache_dir` and `data_dir` say where the store and the data are now, if they have moved."""

    def __init__(self, run: Path | str, cache_dir: Path | str | None, data_dir: Path | str | None) -> None:
        self.folder = run_folder(run)
        self.results, self.local = read_results(run), read_local(self.folder)
        paths = {"cache_dir": cache_dir or self.local.store, "data_dir": data_dir or self.local.data_dir}
        paths = {name: path and Path(path).expanduser().resolve() for name, path in paths.items()}
        self.config = Config.parse(self.local.config | paths, f"{self.folder / 'local.json'} setting")

    def plan(self, rows: Sequence[Row]) -> Plan:
        """Of those rows' methods, tasks and seeds."""
        wanted = {
            f"{key}s": tuple(dict.fromkeys(getattr(row, key) for row in rows)) for key in ("method", "task", "seed")
        }
        working = self.local.working_folder
        try:
            with chdir(working if working.is_dir() else Path.cwd()):
                return plan(self.config.model_copy(update=wanted))
        except InputError as error:
            raise InputError(
                f"This reads the data and checkpoints named in {self.folder / 'local.json'}. {error}"
            ) from error

    def model_folder(self, row: Row) -> Path:
        store = Store(self.config.store_folder)
        if not row.model_key or row.model_key not in store:
            raise InputError(
                f"The store {store.root} lacks the model of {row.title} at {row.target:g}x. Give the store that the "
                "run used as --cache-dir, or repeat `bench run` to train it."
            )
        return store.folder(row.model_key)
