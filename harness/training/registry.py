"""Methods by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import create_model

from harness.errors import unknown
from harness.options import Options
from harness.training.method import Method
from harness.training.plugins import NAME, from_file, installed, origin
from reports.errors import InputError
from reports.records import TABLE1

Plugins = Sequence[Path | str]


class Composed(Options):
    """A `[compose.NAME]` table, but for its options: a method under a name of its own."""

    method: str
    title: str = ""


def registered_methods(plugins: Plugins = ()) -> dict[str, type[Method]]:
    """The installed methods and those of the files, Table 1's first. One that doesn't load is named in the log."""
    found = dict(installed().methods)
    for file in plugins:
        for name, kind in from_file(file).methods.items():
            if found.setdefault(name, kind) is not kind:
                owner = origin(found[name]) or "accelbench"
                raise InputError(f"{file} defines the method {name!r}, and so does {owner}. Give it another name.")
    others = sorted(found, key=lambda name: (not found[name].family, found[name].family, name))
    return {name: found[name] for name in (*TABLE1, *others) if name in found}


@dataclass(frozen=True)
class Registry:
    """The methods that one run knows."""

    plugins: Plugins = ()
    compose: Mapping[str, Composed] = field(default_factory=dict)

    @property
    def methods(self) -> dict[str, type[Method]]:
        registered, composed = registered_methods(self.plugins), {}
        for name, entry in self.compose.items():
            if name in registered or not NAME.fullmatch(name):
                raise InputError(f"[compose.{name}] needs a name that no method has, of a-z, 0-9, - and _.")
            if entry.method not in registered:
                raise self._unknown(entry.method, registered)
            composed[name] = _renamed(registered[entry.method], name, entry.title or name)
        return registered | composed

    @property
    def broken(self) -> list[str]:
        """The plugins that did not load."""
        return [plugin for loaded in (installed(), *map(from_file, self.plugins)) for plugin in loaded.broken]

    def named(self, name: str) -> type[Method]:
        known = self.methods
        if name not in known:
            raise self._unknown(name, known)
        return known[name]

    def expanded(self, names: Iterable[str]) -> list[str]:
        """Methods' names, without repeats, from names, families, `all` and `table1`. The baseline is always first."""
        known, found = self.methods, ["baseline"]
        groups = {"all": list(known), "table1": list(TABLE1)}
        for name, kind in known.items():
            groups.setdefault(kind.family, []).append(name)
        groups = {name: members for name, members in groups.items() if name and name not in known}
        for written in names:
            name = written.strip().lower().replace("quantization", "quantisation")
            if name not in (*groups, *known):
                raise self._unknown(written, (*groups, *known))
            found += groups.get(name, [name])
        return list(dict.fromkeys(found))

    def _unknown(self, name: str, known: Iterable[str]) -> InputError:
        broken = "".join(f" The plugin {plugin} did not load." for plugin in self.broken)
        return InputError(f"{unknown('method', name, known)}{broken}")


@cache
def _renamed(kind: type[Method], name: str, title: str) -> type[Method]:
    """It keeps the class's own name, and so shares the stored models that have the same options."""
    renamed = create_model(kind.__name__, __base__=kind, __module__=kind.__module__, __doc__=kind.__doc__)
    renamed.name, renamed.title = name, title
    renamed.several_labels = kind.several_labels
    return renamed
