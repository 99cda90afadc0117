"""The folder of a run that is given no `--out`. It must outlast an upgrade, as it pins the models' commits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import Any

from harness.digest import digest
from reports.errors import InputError
from reports.folder import read_local, read_results

RUNS = Path("runs")
APART = ("max_length", "runtime")
OPTION_TABLES = ("standard_recipe", "training", "options", "task_options", "recipe_source")


@dataclass(frozen=True, kw_only=True)
class Request:
    """A run's settings, and which of them the user chose."""

    settings: dict[str, Any]
    defaults: dict[str, Any]
    """What they would be with the preset alone."""
    data_dir: Path | None
    changed_options: dict[str, list[str]]
    """By task."""
    former_length: Callable[[], int]
    """What the first release recorded as `max_length` where none was given."""

    @property
    def chosen(self) -> dict[str, Any]:
        """A setting that is added, or a preset that is edited, changes nothing here."""
        settings, defaults = self._comparable(self.settings), self._comparable(self.defaults)
        return {name: value for name, value in settings.items() if value != defaults[name]}

    def folder(self) -> Path:
        """Named for what the user chose. An earlier run of the same request keeps its folder, whatever its name."""
        named = self._named
        if named.exists():
            return named
        earlier = sorted(RUNS.glob(f"{escape(self._stem)}-{'[0-9a-f]' * 6}"))
        return next(filter(self._is_held_by, earlier), named)

    @property
    def _stem(self) -> str:
        return "-".join([*self.settings["tasks"], self.settings["preset"] or ""])

    @property
    def _named(self) -> Path:
        changed = {task: sorted(options) for task, options in self.changed_options.items()}
        return RUNS / f"{self._stem}-{digest([self.chosen, changed, str(self.data_dir)])[:6]}"

    def _is_held_by(self, folder: Path) -> bool:
        try:
            local = read_local(folder)
            alike = self._has_settings(local.config, local.data_dir) and self._has_options(local.config, folder)
            alike = alike and self._has_runtime(local.config.get("runtime"), folder)
            return alike and self._has_length(local.config.get("max_length"), folder)
        except InputError:
            return False

    def _has_settings(self, earlier: dict[str, Any], data_dir: Path | None) -> bool:
        """A setting that the earlier run didn't know must be at its default. Length and runtime are judged apart."""
        if data_dir != (self.data_dir and self.data_dir.resolve()):
            return False
        theirs = self._comparable(self.defaults | earlier | {name: self.settings[name] for name in APART})
        return all(value == theirs[name] for name, value in self._comparable(self.settings).items())

    def _has_runtime(self, earlier: str | None, folder: Path) -> bool:
        """The same one, or where none is chosen, one that has been a default."""
        if self.settings["runtime"] != "auto":
            return earlier == self.settings["runtime"]
        return earlier in ("native", "packed") and not self._is_named_for(folder, runtime=earlier)

    def _is_named_for(self, folder: Path, **chosen: object) -> bool:
        return folder == replace(self, settings=self.settings | chosen)._named

    def _has_length(self, earlier: int | None, folder: Path) -> bool:
        """The same setting, or the first release's default where today's gives the same length."""
        if earlier is None or self.settings["max_length"] is not None:
            return earlier == self.settings["max_length"]
        if self._is_named_for(folder, max_length=earlier) or earlier != self.former_length():
            return False
        tasks = read_results(folder).tasks.values() if (folder / "results.json").exists() else ()
        return not any(task.own_data and not task.given_baseline and task.rows_cut.get("train") for task in tasks)

    def _has_options(self, earlier: dict[str, Any], folder: Path) -> bool:
        """The same ones, but for methods that the preset has gained; or the same changes to an edited preset."""
        ours, presets = self.settings["options"], self.defaults["options"]
        added_since = {name for name in presets if name not in earlier.get("options", {})}
        options = {name: table for name, table in ours.items() if name not in added_since or table != presets[name]}
        if all(earlier.get(table, {}) == (self.settings | {"options": options})[table] for table in OPTION_TABLES):
            return True
        tasks = read_results(folder).tasks
        return {name: task.changed_options for name, task in tasks.items()} == self.changed_options

    def _comparable(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Without the options, the order of the methods, and the limits of other runs' tasks."""
        plain = {name: value for name, value in settings.items() if name not in OPTION_TABLES}
        limits = [self._train_rows(settings["max_train"], task) for task in self.settings["tasks"]]
        return plain | {"methods": sorted(settings["methods"]), "max_train": limits}

    def _train_rows(self, limit: dict[str, int] | int | None, task: str) -> int | None:
        if not isinstance(limit, dict):
            return limit
        return limit.get(task, limit.get("own") if task in self.settings["data"] else None)
