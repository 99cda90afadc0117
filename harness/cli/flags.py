"""Declaring flags, alone and in groups, and reading their values."""

import functools
import inspect
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from reports.errors import InputError


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    """A flag that takes a value. It is named for its parameter, unless `names` are given."""
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def switch(text: str, name: str) -> Any:
    """A flag that takes no value."""
    return option(text, None, name)


ConfigFile = Annotated[Path | None, option("Settings. Default: ./bench.toml, if there is one.", "FILE")]
Verbose = Annotated[bool, switch("Show holdout scores in training, and a failure's traceback.", "--verbose")]
AsJson = Annotated[bool, switch("Print JSON.", "--json")]
Device = Annotated[str | None, option("Default: auto.", "auto|cpu|cuda|cuda:N")]
Plugins = Annotated[list[Path] | None, option("A Python file that defines methods.", "FILE", "--plugin")]
CacheDir = Annotated[Path | None, option("The store. Default: $BENCH_CACHE_DIR, else the user's cache.", "DIR")]
RunFolder = Annotated[Path | None, option("The run folder. Default: under ./runs.", "DIR")]
Overwrite = Annotated[bool, switch("Replace results of other settings, data or models in --out.", "--overwrite")]
LabelMap = Annotated[list[str] | None, option("Which label an output of the model stands for.", "OUTPUT=LABEL")]
Options = Annotated[
    list[str] | None, option("Set an option; METHOD `training` sets it for all.", "METHOD.OPTION=VALUE", "--set")
]


class FlagGroup:
    """Flags that several commands share, as the fields of a dataclass. A field may be another group.

    A command takes the whole group as one parameter, and `with_groups` shows Typer each flag of it.
    """

    def given(self) -> dict[str, Any]:
        """The values of the flags that the user gave, by their fields' names."""
        values: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, FlagGroup):
                values |= value.given()
            elif value not in (None, []):
                values[name] = value
        return values


@dataclass(frozen=True, kw_only=True)
class MovedFolders(FlagGroup):
    """For a command that opens a stored run."""

    cache_dir: Annotated[Path | None, option("The store, if it has moved.", "DIR")] = None
    data_dir: Annotated[Path | None, option("GLUE's TSV folders, if they have moved.", "DIR")] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each flag."""

    @functools.wraps(command)
    def flat_command(**values: Any) -> None:
        _call(command, values)

    parameters = _flat_parameters(command)
    flat_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat_command


def _flat_parameters(command_or_group: Callable[..., Any]) -> list[inspect.Parameter]:
    flat = []
    for parameter in inspect.signature(command_or_group).parameters.values():
        if _is_group(parameter):
            flat += _flat_parameters(parameter.annotation)
        else:
            flat.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
    return flat


def _call(command_or_group: Callable[..., Any], values: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(command_or_group).parameters.items():
        arguments[name] = _call(parameter.annotation, values) if _is_group(parameter) else values[name]
    return command_or_group(**arguments)


def _is_group(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and issubclass(parameter.annotation, FlagGroup)


def settings_file(given: Path | None) -> Path | None:
    """`--config`, else the working folder's `bench.toml`, if there is one."""
    default = Path("bench.toml")
    if given is None and default.exists():
        return default
    return given


def listed(text: str | None) -> list[str] | None:
    """The items of a flag that takes several, with commas between them."""
    if text is None:
        return None
    return [item.strip() for item in text.split(",") if item.strip()]


def label_pairs(texts: list[str] | None) -> dict[str, str] | None:
    """`--label-map` flags, each with one pair or with several and commas between them."""
    if not texts:
        return None
    labels = {}
    for text in texts:
        for pair in re.split(r",(?=[^,]*=)", text):  # a label may hold a comma too
            output, _, label = pair.partition("=")
            if not (output.strip() and label.strip()):
                raise InputError(f"Bad --label-map {' '.join(texts)!r}. Write OUTPUT=LABEL, as in LABEL_0=negative.")
            labels[output.strip()] = label.strip()
    return labels


def assignments(texts: list[str]) -> dict[str, dict[str, Any]]:
    """`--set` flags, by method. A value is read as TOML where it is that, and as plain text where it isn't."""
    found: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, equals, written = text.partition("=")
        method, dot, key = name.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"Bad --set {text!r}. Write METHOD.OPTION=VALUE, as in pkd.layer_map=last.")
        try:
            value = tomllib.loads(f"value = {written}")["value"]
        except tomllib.TOMLDecodeError:
            value = written
        found.setdefault(method.lower(), {})[key] = value
    return found
