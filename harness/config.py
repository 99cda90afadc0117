"""A run's settings: flags over `bench.toml` over a preset."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from platformdirs import user_cache_path
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from harness.checking import Tolerances
from harness.digest import digest
from harness.errors import describe, unknown
from harness.method import Method
from harness.options import Options, Recipe
from harness.registry import method_class, method_names
from harness.runtime.choice import Runtime, device_for
from harness.tasks.catalog import TASKS, task_names
from reports.errors import InputError

PRESETS = ("paper", "laptop", "smoke")
PATHS = {"data_dir", "cache_dir", "out"}
Values = dict[str, Any]


class Config(Options):
    """Everything that a run is told. `load_config` makes one."""

    methods: tuple[str, ...] = Field(default=("table1",), min_length=1)
    tasks: tuple[str, ...] = ()
    speedups: tuple[Annotated[float, Field(gt=1)], ...] = Field(default=(2.0, 3.0), min_length=1)
    match: Literal["layers", "flops"] = "layers"
    calibrate: Literal["scored", "holdout"] = "scored"
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...] = Field(default=(0,), min_length=1)
    preset: str | None = None
    backbone: str = ""
    max_train: PositiveInt | dict[str, PositiveInt] | None = None
    max_eval: PositiveInt | None = None
    max_length: Annotated[int, Field(ge=8)] = 128
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    runtime: Runtime = "packed"
    eval_batch_size: PositiveInt = 32
    timing: bool = True
    timed_rows: PositiveInt = 1024
    timing_seconds: NonNegativeFloat = 300
    figures: bool = True
    recipe_source: str = ""
    training: Values = Field(default_factory=dict)
    options: dict[str, Values] = Field(default_factory=dict)
    task_options: dict[str, dict[str, Values]] = Field(default_factory=dict)
    tuning: dict[str, dict[str, PositiveInt]] = Field(default_factory=dict)
    check: Values = Field(default_factory=dict)
    data_dir: Path | None = None
    cache_dir: Path | None = None
    out: Path | None = None

    @field_validator("speedups", "seeds")
    @classmethod
    def _sorted_set(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(values)))

    def method(self, name: str, task: str) -> Method:
        """A method with its options for a task."""
        values = self.training | self.options.get(name, {}) | self.task_options.get(task, {}).get(name, {})
        return method_class(name).parse(values, f"{name} option")

    def train_rows(self, task: str) -> int | None:
        return self.max_train.get(task) if isinstance(self.max_train, dict) else self.max_train

    def public(self) -> Values:
        """Without the folders of the data, the store and the run, or the gate's tolerances."""
        return self.model_dump(mode="json", exclude={*PATHS, "check"})

    def changed_options(self, task: str) -> list[str]:
        """The options for a task that are not the preset's, as `method.option=value`."""
        preset = dict(_options(_preset(self.preset or ""), task))
        return [f"{name}={value}" for name, value in _options(self.public(), task) if preset.get(name) != value]

    @property
    def store_folder(self) -> Path:
        return self.cache_dir or user_cache_path("accelbench")

    @property
    def run_folder(self) -> Path:
        """`out`, or a name that no other configuration has."""
        name = digest(self.public() | {"methods": sorted(self.methods), "data_dir": str(self.data_dir)})[:6]
        return self.out or Path("runs", "-".join([*self.tasks, self.preset or "", name]))


def load_config(file: Path | str | None = None, **settings: Any) -> Config:
    """Merge a preset, a TOML file and `settings`, each over the one before, and check the result.

    Args:
        file: A `bench.toml`, if any. Paths in it are relative to its folder.
        settings: `Config`'s fields. One that is None is left to the layers below.

    Raises:
        InputError: For an unknown key, method, task, preset or device, or a bad value.
    """
    layers = [
        read_settings(Path(file)) if file else {},
        _checked({key: value for key, value in settings.items() if value is not None}, "setting"),
    ]
    asked = Config.parse(layers[0] | layers[1], "setting")
    if not (tasks := task_names(asked.tasks)):
        raise InputError(f"No task given. Pass --task with one or more of: glue, {', '.join(TASKS)}.")
    device = device_for(asked.runtime, asked.device, asked.precision)
    preset = asked.preset or ("smoke" if tasks == ["demo"] else "paper" if device.where.type == "cuda" else "laptop")
    values = _preset(preset)
    values |= {key: os.environ.get(f"BENCH_{key.upper()}") or None for key in ("data_dir", "cache_dir")}
    for layer in layers:
        values = _over(values, layer)
    values |= {key: Path(values[key]).expanduser() for key in PATHS if values.get(key)}
    resolved = {"preset": preset, "tasks": tasks, "methods": method_names(asked.methods)}
    return Config.parse(values | resolved | {"device": str(device.where), "precision": device.precision}, "setting")


def _preset(name: str) -> Values:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return tomllib.loads((files("harness") / "presets" / f"{name}.toml").read_text("utf-8"))


def read_settings(file: Path) -> Values:
    """One file's own settings, checked."""
    try:
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {file} ({describe(error)}). --config takes a TOML file in UTF-8.") from error
    values = _checked(values, f"{file} key")
    return values | {key: file.parent / Path(values[key]).expanduser() for key in PATHS if key in values}


def _checked(values: Values, kind: str) -> Values:
    """One layer, with every name and value checked, whether or not this run uses it, and tasks spelt one way."""
    layer = Config.parse(values, kind)
    Recipe.parse(layer.training, "training option")
    Tolerances.parse(layer.check, "check key")
    for table in (layer.options, *layer.task_options.values()):
        for name, options in table.items():
            method_class(name).parse(options, f"{name} option")
    tables = (key for key in ("max_train", "task_options", "tuning") if isinstance(values.get(key), dict))
    return values | {key: _by_task(values[key]) for key in tables}


def _by_task(table: Values) -> Values:
    """A task's own entry goes over that of the group `glue`."""
    found: Values = {}
    for name in sorted(table, key=lambda name: -len(task_names([name]))):
        found = _merge(found, dict.fromkeys(task_names([name]), table[name]))
    return found


def _over(lower: Values, upper: Values) -> Values:
    """Merge two layers. An option that the upper one sets wins, even where the lower one is more specific."""
    training, options = upper.get("training", {}), upper.get("options", {})

    def surviving(table: dict[str, Values]) -> dict[str, Values]:
        return {
            name: {key: value for key, value in values.items() if key not in training | options.get(name, {})}
            for name, values in table.items()
        }

    by_task = {task: surviving(table) for task, table in lower.get("task_options", {}).items()}
    # What was tuned is so no longer, once its options or its backbone are overridden.
    all_changed = training or upper.get("backbone") not in (None, lower.get("backbone"))
    tuning = {
        task: {
            name: n for name, n in spent.items() if name not in options | upper.get("task_options", {}).get(task, {})
        }
        for task, spent in lower.get("tuning", {}).items()
        if not all_changed
    }
    kept = {"options": surviving(lower.get("options", {})), "task_options": by_task, "tuning": tuning}
    return _merge(lower | kept, upper)


def _merge(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: _merge(lower.get(key), value) for key, value in upper.items()}


def _options(values: Mapping[str, Any], task: str) -> Iterator[tuple[str, Any]]:
    general = {"training": values.get("training", {}), **values.get("options", {})}
    for name, options in _merge(general, values.get("task_options", {}).get(task, {})).items():
        yield from ((f"{name}.{key}", value) for key, value in options.items())
