"""A run's settings, and the presets."""

import logging
import math
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from harness.device import Device
from harness.errors import unknown
from harness.models.checkpoint import Checkpoint
from harness.options import Options
from harness.runtime.choice import Runtime
from harness.store import Store
from harness.sweep.default_folder import Request
from harness.sweep.executor_settings import Executor, SlurmSettings
from harness.tasks.spec import DataSpec
from harness.training.method import Method
from harness.training.registry import Composed, Registry
from reports.errors import InputError
from reports.records import CLOCKS, Match

log = logging.getLogger(__name__)
OWN_DATA = "own-data"
PRESETS = ("paper", "laptop", "smoke", OWN_DATA)
PATHS = {"data_dir", "cache_dir", "out"}
EXECUTION = {"executor", "slurm", "checkpoint_seconds"}
"""Settings that say how the work is done, and change no result."""
SEVERAL_LABELS, ONE_ANSWER = "several_labels", "one_answer"
"""A preset's tables that are no settings, as only the data says which applies. The second is for a label or a score."""
PAPERS_LENGTH = 128
"""In tokens."""
Values = dict[str, Any]


class Config(Options):
    """Everything that a run is told. `load_config` makes one."""

    methods: tuple[str, ...] = Field(default=("table1",), min_length=1)
    plugins: tuple[str, ...] = ()
    compose: dict[str, Composed] = Field(default_factory=dict)
    tasks: tuple[str, ...] = ()
    data: dict[str, DataSpec] = Field(default_factory=dict)
    speedups: tuple[Annotated[float, Field(gt=1)], ...] = Field(default=(2.0, 3.0), min_length=1)
    match: Match = "layers"
    calibrate: Literal["scored", "holdout"] = "scored"
    perturb: tuple[Literal["typos"], ...] = ()
    seeds: tuple[Annotated[int, Field(ge=0, lt=2**32)], ...] = Field(default=(0,), min_length=1)
    preset: str | None = None
    backbone: str = ""
    multilingual_backbone: str = ""
    """Takes the backbone's place where the training texts need it. Naming a `backbone` clears it."""
    baseline: str = ""
    pooling: Literal["trained", "first"] = "trained"
    label_map: dict[str, str] = Field(default_factory=dict)
    max_train: PositiveInt | dict[str, PositiveInt] | None = None
    max_eval: PositiveInt | None = None
    max_length: Annotated[int, Field(ge=8)] | None = None
    """None, on your own data or with a `baseline`, leaves it to the plan, which settles it for each task and model."""
    budget: PositiveFloat | None = None
    """In minutes. The plan cuts the run down until its estimate fits."""
    budget_cuts: str = ""
    """What a budget has cut, for the tables to say."""
    epoch_share: Annotated[float, Field(gt=0, le=1)] = 1
    """Of each encoder's `epochs` and `min_updates`, to keep."""
    device: str = "auto"
    executor: Executor = "local"
    slurm: SlurmSettings = SlurmSettings()
    checkpoint_seconds: NonNegativeFloat = 300
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    runtime: Runtime = "auto"
    eval_batch_size: PositiveInt = 32
    timing: bool = True
    timed_rows: PositiveInt = 1024
    timing_seconds: NonNegativeFloat = 300
    figures: bool = True
    recipe_source: str = ""
    standard_recipe: Values = Field(default_factory=dict)
    """For the baseline, and each other method that keeps all of `Recipe`'s defaults. `training` wins over it."""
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

    @property
    def registry(self) -> Registry:
        return Registry(self.plugins, self.compose)

    @property
    def on_the_clock(self) -> bool:
        """Whether targets are measured speed-ups."""
        return self.match in CLOCKS

    def require_counted_match(self, command: str) -> None:
        if self.on_the_clock:
            raise InputError(f"`bench {command}` times nothing, so it can't match by {self.match}. Use --match flops.")

    @property
    def devices(self) -> list[str]:
        """One for each worker."""
        return self.device.split(",")

    def in_one_process(self, command: str) -> "Config":
        """For a command that shares out no work."""
        if self.executor != "local" or len(self.devices) > 1:
            Device.choose(self.devices[0], self.precision)  # refuses a device that this machine lacks
            log.warning("`bench %s` runs in this process alone, on %s.", command, self.devices[0])
        return self.model_copy(update={"executor": "local", "device": self.devices[0]})

    def method(self, name: str, task: str, *, several_labels: bool = False) -> Method:
        """A method with its options for a task. A composed one starts from those of the method that it is made of."""
        kind = self.registry.named(name)
        standard = self.standard_recipe if kind.keeps_default_recipe() else {}
        shared = self._recipe_for(SEVERAL_LABELS if several_labels else ONE_ANSWER) | standard | self.training
        values = {} if kind.own_recipe else shared
        for owner in (self.compose[name].method, name) if name in self.compose else (name,):
            values |= self.options.get(owner, {}) | self.task_options.get(task, {}).get(owner, {})
        return self._shortened(kind.parse(values, f"{name} option"))

    def _shortened(self, method: Method) -> Method:
        if self.epoch_share == 1 or method.fixed_speed:
            return method
        lengths = {name: math.ceil(self.epoch_share * getattr(method, name)) for name in ("epochs", "min_updates")}
        return method.model_copy(update=lengths)

    def train_rows(self, task: str) -> int | None:
        return self.max_train.get(task) if isinstance(self.max_train, dict) else self.max_train

    def public(self) -> Values:
        """Without the folders of the data, the store and the run, the gate's tolerances, or how the work is shared."""
        data = {name: spec.model_dump(mode="json", exclude_defaults=True) for name, spec in self.data.items()}
        return self.model_dump(mode="json", exclude={*PATHS, *EXECUTION, "check"}) | {
            "data": data,
            "device": self.devices[0],
        }

    @property
    def preset_settings(self) -> Values:
        return preset_values(self.preset) if self.preset else {}

    @property
    def several_labels_recipe(self) -> Values:
        """What the preset adds, under all other options, for a task of several labels."""
        return self._recipe_for(SEVERAL_LABELS)

    def _recipe_for(self, kind: str) -> Values:
        return _preset_file(self.preset).get(kind, {}) if self.preset else {}

    def changed_options(self, task: str) -> list[str]:
        """The options for a task that are not the preset's, as `method.option=value`."""
        preset = _options(self.preset_settings, task)
        options = _options(self.public(), task)
        # An option for all methods also takes the place of the preset's for single ones.
        displaced = {(name.partition(".")[2], preset[name]) for name in preset if name not in options}
        overriding = {f"training.{key}" for key, value in displaced if self.training.get(key, value) != value}
        return [f"{name}={value}" for name, value in options.items() if preset.get(name) != value or name in overriding]

    @property
    def store_folder(self) -> Path:
        return Store.open(self.cache_dir).root

    @property
    def run_folder(self) -> Path:
        """`out`, or a folder in `runs` that is named for what the user chose."""
        if self.out:
            return self.out
        request = Request(
            settings=self.public(),
            defaults=Config(**self.preset_settings).public(),
            data_dir=self.data_dir,
            changed_options={task: self.changed_options(task) for task in self.tasks},
            former_length=lambda: _served_length(self.baseline) if self.baseline else PAPERS_LENGTH,
        )
        return request.folder()


@cache
def _served_length(baseline: str) -> int:
    return Checkpoint.find(baseline, fine_tuned=True).tokenizer.max_length


def preset_values(name: str) -> Values:
    return {key: value for key, value in _preset_file(name).items() if key not in (SEVERAL_LABELS, ONE_ANSWER)}


def _preset_file(name: str) -> Values:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return tomllib.loads((files("harness") / "presets" / f"{name}.toml").read_text("utf-8"))


def merged(lower: Any, upper: Any) -> Any:
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    return lower | {key: merged(lower.get(key), value) for key, value in upper.items()}


def _options(values: Mapping[str, Any], task: str) -> Values:
    """Those that hold for a task, each by its `method.option`."""
    recipes = {name: values.get(name, {}) for name in ("standard_recipe", "training")}
    tables = merged(recipes | values.get("options", {}), values.get("task_options", {}).get(task, {}))
    return {f"{name}.{key}": value for name, options in tables.items() for key, value in options.items()}
