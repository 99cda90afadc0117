"""Making a run's settings: flags over `bench.toml` over a preset."""

import logging
import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness.device import Device
from harness.errors import describe
from harness.options import Recipe
from harness.sweep.config import OWN_DATA, PAPERS_LENGTH, PATHS, Config, Values, merged, preset_values
from harness.sweep.executor_settings import SlurmSettings, devices_for
from harness.sweep.tolerances import Tolerances
from harness.tasks.catalog import TASKS, check_own_name, own_name, task_names
from harness.tasks.spec import HUB_PREFIX, DataSpec
from harness.training.plugins import from_file
from harness.training.registry import Composed, Registry
from reports.errors import InputError
from reports.folder import read_results

log = logging.getLogger(__name__)


def load_config(file: Path | str | None = None, *, for_papers: bool = False, **settings: Any) -> Config:
    """Merge a preset, a TOML file and `settings`, each over the one before, and check the result.

    Args:
        file: A `bench.toml`, if any. Paths in it are relative to its folder.
        for_papers: Whether your own data too defaults to the preset of the papers' comparisons, as in `bench analyze`.
        settings: `Config`'s fields, and those of one `DataSpec`, such as `train`. One that is None is left to the
            layers below.

    Raises:
        InputError: For an unknown key, method, task, preset or device, or a bad value.
    """
    from_toml = read_settings(Path(file)) if file else {}
    given = {name: value for name, value in settings.items() if value is not None}
    from_flags = _layer(_with_own_task(given, from_toml), "setting", Path())

    resolved = _resolved(from_toml, from_flags, for_papers)
    asked = Config.parse(merged(from_toml, from_flags) | resolved, "setting")
    values: Values = {key: os.environ.get(f"BENCH_{key.upper()}") or None for key in ("data_dir", "cache_dir")}
    # The preset's own methods are small models of their own. Most others are cut from the baseline.
    students_apart = resolved["preset"] == OWN_DATA and "methods" not in from_toml | from_flags
    users = [_with_backbone(layer, students_apart) for layer in (from_toml, from_flags)]
    if resolved["preset"] == OWN_DATA:
        users = [_with_rate_as_given(layer) for layer in users]
    for layer in (preset_values(resolved["preset"]), *users):
        values = _over(values, _with_known_names(layer, asked.data, asked.registry))
    paths = {key: Path(values[key]).expanduser() for key in PATHS if values.get(key)}
    config = Config.parse(values | paths | resolved, "setting")

    _check_sources(config)
    _check_clock(config)
    _check_standard_recipe(config)
    left_to_the_plan = config.baseline or any(task in config.data for task in config.tasks)
    if config.max_length or left_to_the_plan:
        return config
    return config.model_copy(update={"max_length": PAPERS_LENGTH})


def _resolved(from_toml: Values, from_flags: Values, for_papers: bool) -> Values:
    """The preset and what it takes to find it, with groups of names spelt out, and with nothing left at `auto`."""
    values = merged(from_toml, from_flags)
    asked = Config.parse(values, "setting")
    tasks = task_names(asked.tasks or ["own"], asked.data)
    if not tasks:
        raise InputError(f"No task given. Pass --train with a file, or --task with some of: glue, {', '.join(TASKS)}.")
    slurm = asked.slurm if asked.executor == "slurm" else None
    devices = devices_for(asked.device, asked.precision, asked.runtime, slurm)
    plugins = list(dict.fromkeys([*from_toml.get("plugins", ()), *asked.plugins]))
    preset = asked.preset or _default_preset(asked, tasks, devices[0], for_papers)
    methods = list(asked.methods)
    if "methods" not in values:
        methods = preset_values(preset).get("methods", methods)
        methods += [name for plugin in plugins for name in from_file(plugin).methods]
        methods += asked.compose
    return {
        "tasks": tasks,
        "preset": preset,
        "device": ",".join(str(device.where) for device in devices),
        "precision": devices[0].precision,
        "plugins": plugins,
        "methods": Registry(plugins, asked.compose).expanded(methods),
    }


def _default_preset(asked: Config, tasks: list[str], device: Device, for_papers: bool) -> str:
    if tasks == ["demo"]:
        return "smoke"
    papers = "paper" if device.where.type == "cuda" else "laptop"
    if for_papers or not all(task in asked.data for task in tasks):
        return papers
    if asked.out and _preset_of(Path(asked.out).expanduser()) == papers:
        log.warning(
            "%s holds a run of the %s preset, which it keeps. Another --out gets %s.", asked.out, papers, OWN_DATA
        )
        return papers
    return OWN_DATA


def _preset_of(run: Path) -> str | None:
    try:
        return read_results(run).config.get("preset")
    except InputError:  # there is no run, or one that the plan will refuse to replace
        return None


def _with_backbone(layer: Values, students_apart: bool) -> Values:
    """A baseline is the backbone too, unless students are apart. One that is named is taken whatever the language."""
    if layer.get("baseline") and not students_apart:
        layer = {"backbone": layer["baseline"]} | layer
    return {"multilingual_backbone": ""} | layer if layer.get("backbone") else layer


def _with_rate_as_given(layer: Values) -> Values:
    """The preset scales its own learning rate by size and updates, but not one that the user gives."""
    tables = [layer.get("options", {}), *layer.get("task_options", {}).values()]
    recipes = [layer.get("training", {}), *(table.get("baseline", {}) for table in tables)]
    if any("learning_rate" in recipe for recipe in recipes):
        return merged({"options": {"baseline": {"rate_by_size": False, "full_rate_updates": 0}}}, layer)
    return layer


def read_settings(file: Path) -> Values:
    """One file's own settings. The names of methods and tasks are not checked, as flags may bring more."""
    try:
        values = tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {file} ({describe(error)}). --config takes a TOML file in UTF-8.") from error
    values = _layer(values, f"{file} key", file.parent)
    return values | {key: file.parent / Path(values[key]).expanduser() for key in PATHS if key in values}


def _with_own_task(settings: Values, lower: Values) -> Values:
    """`train` makes a task, named by `tasks` or for its file. Its fellows alone change the one that there is."""
    spec = {key: value for key, value in settings.items() if key in DataSpec.model_fields}
    if not spec:
        return settings
    own, asked = merged(lower.get("data", {}), settings.get("data", {})), settings.get("tasks")
    if "train" in spec:
        names = [name.lower() for name in asked or [own_name(str(spec["train"]))]]
        settings = settings | {"tasks": names}
    else:
        names = [name for name in task_names(asked or lower.get("tasks") or ["own"], own) if name in own]
    if len(names) != 1:
        flag = f"--{next(iter(spec)).replace('_', '-')}"
        raise InputError(f"{flag} is for one task on your own data. Give --train, or name one task with --task.")
    return merged({key: value for key, value in settings.items() if key not in spec}, {"data": {names[0]: spec}})


def _layer(values: Values, kind: str, folder: Path) -> Values:
    """With every value checked, and with files and models' folders found from `folder`."""
    values = dict(values)
    if isinstance(values.get("plugins"), list | tuple):
        values["plugins"] = [_found(plugin, folder) for plugin in values["plugins"]]
    if _is_tables(values.get("data")):
        values["data"] = {name.lower(): _data_table(name, table, folder) for name, table in values["data"].items()}
    if _is_tables(values.get("compose")):
        values |= _compose_and_options(values["compose"], values.get("options", {}))
    for key in ("backbone", "baseline"):
        if values.get(key) and (folder / Path(str(values[key])).expanduser()).is_dir():
            values[key] = _found(values[key], folder)
    if isinstance(values.get("slurm"), dict):
        SlurmSettings.parse(values["slurm"], "slurm key")
    layer = Config.parse(values, kind)
    Recipe.parse(layer.standard_recipe, "standard_recipe option")
    Recipe.parse(layer.training, "training option")
    Tolerances.parse(layer.check, "check key")
    return values


def _is_tables(value: object) -> bool:
    """Anything else is left for `Config` to refuse."""
    return isinstance(value, dict) and all(isinstance(table, dict) for table in value.values())


def _found(path: object, folder: Path) -> object:
    is_file = isinstance(path, Path) or (isinstance(path, str) and path and not path.startswith(HUB_PREFIX))
    return os.path.abspath(folder / Path(str(path)).expanduser()) if is_file else path  # noqa: PTH100


def _data_table(name: str, table: Values, folder: Path) -> Values:
    check_own_name(name.lower())
    table = table | {key: _found(table[key], folder) for key in ("train", "eval", "unlabelled") if key in table}
    DataSpec.parse(table, f"data.{name} key")
    return table


def _compose_and_options(tables: dict[str, Values], options: Values) -> Values:
    """The options that stand in a `[compose.NAME]` table join the others."""
    compose, theirs = {}, {}
    for name, table in tables.items():
        if "method" not in table:
            raise InputError(f'[compose.{name}] must say which method it is made of, as in method = "int8".')
        compose[name] = {key: value for key, value in table.items() if key in Composed.model_fields}
        if len(table) > len(compose[name]):
            theirs[name] = {key: value for key, value in table.items() if key not in Composed.model_fields}
    return {"compose": compose, "options": merged(theirs, options)}


def _with_known_names(values: Values, own: Collection[str], registry: Registry) -> Values:
    """With every method's options checked, whether or not this run uses them, and tasks spelt one way."""
    for table in (values.get("options", {}), *values.get("task_options", {}).values()):
        for name, options in table.items():
            if name not in registry.methods and registry.broken:
                log.warning("The options of %r are not checked: no method that loads has that name.", name)
            else:
                registry.named(name).parse(options, f"{name} option")
    tables = (key for key in ("max_train", "task_options", "tuning") if isinstance(values.get(key), dict))
    return values | {key: _by_task(values[key], own) for key in tables}


def _by_task(table: Values, own: Collection[str]) -> Values:
    """A task's own entry goes over that of its group."""
    found: Values = {}
    for name in sorted(table, key=lambda name: name.lower() not in ("glue", "own")):
        found = merged(found, dict.fromkeys(task_names([name], own), table[name]))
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
    # What was tuned is so no longer, once its options or its models are overridden.
    foundations = "backbone", "baseline", "standard_recipe"
    all_changed = training or any(upper.get(key) not in (None, lower.get(key)) for key in foundations)
    tuning = {
        task: {
            name: n for name, n in spent.items() if name not in options | upper.get("task_options", {}).get(task, {})
        }
        for task, spent in lower.get("tuning", {}).items()
        if not all_changed
    }
    kept = {"options": surviving(lower.get("options", {})), "task_options": by_task, "tuning": tuning}
    return merged(lower | kept, upper)


def _check_clock(config: Config) -> None:
    if not config.on_the_clock:
        return
    if not config.timing:
        raise InputError(f"--match {config.match} needs the clock. Leave out --no-timing, or match by flops.")
    if config.executor == "slurm" or len(set(config.devices)) < len(config.devices):
        raise InputError(
            f"--match {config.match} times models as it plans, which needs a device of this machine to itself. "
            "Give --executor local and each device once, or match by flops."
        )


def _check_standard_recipe(config: Config) -> None:
    if config.standard_recipe and "training" in config.preset_settings:
        raise InputError(
            f"The {config.preset} preset has one recipe for all methods, which would win over standard_recipe. "
            "Put these options under [training], or under [options.baseline] for the baseline alone."
        )


def _check_sources(config: Config) -> None:
    specs = {name: spec for name, spec in config.data.items() if name in config.tasks}
    for name, spec in specs.items():
        if not spec.train:
            raise InputError(f"The task {name!r} has no training rows. Give --train, or `train` in [data.{name}].")
    if not config.baseline:
        if config.label_map:
            raise InputError("--label-map names the outputs of a fine-tuned model. Give that as --baseline.")
        return
    seen = "The baseline may have seen the training rows, so no knob is set and no score is taken on them."
    if config.calibrate == "holdout":
        raise InputError(f"{seen} Leave out --calibrate holdout: `bench recommend` fixes a knob on unseen rows.")
    if not all(spec.eval for spec in specs.values()):
        raise InputError(f"{seen} Give rows that it has not seen as --eval.")
