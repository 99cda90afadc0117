"""Methods by name."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.errors import unknown
from harness.method import Method
from harness.plugins import from_file, installed, origin
from reports.errors import InputError
from reports.records import TABLE1

Plugins = Sequence[Path | str]


def registered_methods(plugins: Plugins = ()) -> dict[str, type[Method]]:
    """The installed methods and those of the files, Table 1's first. One that doesn't load is named in the log."""
    found = dict(installed().methods)
    for file in plugins:
        for name, kind in from_file(file).methods.items():
            if found.setdefault(name, kind) is not kind:
                owner = origin(found[name]) or "accelbench"
                raise InputError(f"{file} defines the method {name!r}, and so does {owner}. Give it another name.")
    return {name: found[name] for name in (*TABLE1, *sorted(found)) if name in found}


def broken_plugins(plugins: Plugins) -> list[str]:
    return [plugin for loaded in (installed(), *map(from_file, plugins)) for plugin in loaded.broken]


def method_class(name: str, plugins: Plugins = ()) -> type[Method]:
    if name not in (known := registered_methods(plugins)):
        raise _unknown(name, known, plugins)
    return known[name]


def method_names(names: Iterable[str], plugins: Plugins = ()) -> list[str]:
    """Registered names, without repeats, from names and the groups `all` and `table1`. The baseline is always first."""
    known = tuple(registered_methods(plugins))
    groups = {"all": known, "table1": TABLE1}
    found = ["baseline"]
    for written in names:
        name = written.strip().lower()
        if name not in (*groups, *known):
            raise _unknown(written, (*groups, *known), plugins)
        found += groups.get(name, [name])
    return list(dict.fromkeys(found))


def _unknown(name: str, known: Iterable[str], plugins: Plugins) -> InputError:
    broken = "".join(f" The plugin {plugin} did not load." for plugin in broken_plugins(plugins))
    return InputError(f"{unknown('method', name, known)}{broken}")
