"""Loading methods: from the one entry-point group, built-in ones too, and from single files."""

import inspect
import linecache
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points, packages_distributions
from pathlib import Path
from types import ModuleType

from harness.digest import digest
from harness.errors import describe
from harness.name_clashes import INSTALLED_IN
from harness.training.method import Method
from reports.errors import InputError

log = logging.getLogger(__name__)
GROUP, BUILT_IN, FILE_MODULE = "accelbench.methods", "methods", "accelbench_plugin_"
NAME = re.compile(r"(?!(all|table1)$)[a-z0-9][a-z0-9_-]{0,49}")


@dataclass
class Loaded:
    """Methods by name, and the plugins that gave none."""

    methods: dict[str, type[Method]] = field(default_factory=dict)
    broken: list[str] = field(default_factory=list)

    @contextmanager
    def trying(self, plugin: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:  # a plugin is anybody's code, and must not take the others with it
            log.warning("The plugin %s can't be loaded: %s", plugin, describe(error))
            log.debug("", exc_info=True)
            self.broken.append(plugin)

    def add(self, kind: type[Method]) -> None:
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise TypeError(f"{kind!r} is not a subclass of harness.Method")
        lacking = sorted(kind.__abstractmethods__) + [key for key in ("name", "title") if not hasattr(kind, key)]
        if lacking:
            raise TypeError(f"{kind.__name__} must define {' and '.join(lacking)}")
        if not NAME.fullmatch(kind.name):
            raise ValueError(f"{kind.name!r} is no name for a method: use lower-case letters, digits, - and _")
        first = self.methods.setdefault(kind.name, kind)
        if first is not kind:
            raise ValueError(f"the name {kind.name!r} is taken by {first.__name__} of {origin(first) or 'accelbench'}")


@cache
def installed() -> Loaded:
    """Built-in methods come first, so that no package takes their names."""
    loaded = Loaded()
    for point in sorted(entry_points(group=GROUP), key=lambda p: (not p.value.startswith(f"{BUILT_IN}."), p.value)):
        with loaded.trying(f"{point.name!r} ({point.value})"):
            kind = point.load()
            if getattr(kind, "name", point.name) != point.name:
                raise ValueError(f"its entry point must have the method's name, {kind.name!r}")
            loaded.add(kind)
    return loaded


def from_file(file: Path | str) -> Loaded:
    """The named methods that a file defines. It is run again only once it has changed."""
    try:
        path = Path(file).resolve()
        return _run(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"Can't read the plugin {file} ({describe(error)}). --plugin takes a Python file.") from error


@cache
def _run(file: Path, source: bytes) -> Loaded:
    loaded, module = Loaded(), ModuleType(FILE_MODULE + digest(source.hex()))
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    linecache.checkcache(str(file))
    with loaded.trying(str(file)):
        # An import could take stale bytecode for a file that was edited within the second.
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        own = [kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == module.__name__]
        named = [kind for kind in own if issubclass(kind, Method) and "name" in vars(kind)]
        if not named:
            raise TypeError("it defines no subclass of harness.Method with a `name` of its own")
        for kind in named:
            loaded.add(kind)
    return loaded


def is_built_in(kind: type) -> bool:
    """By its file, as a user's own folder `methods` joins our package of that name."""
    return Path(inspect.getfile(kind)).resolve().parent == (INSTALLED_IN / BUILT_IN).resolve()


def origin(kind: type) -> str:
    """The file or the distribution that a method comes from. Empty for a built-in one."""
    package = kind.__module__.partition(".")[0]
    if is_built_in(kind):
        return ""
    if package.startswith(FILE_MODULE) or package == BUILT_IN:
        return Path(inspect.getfile(kind)).name
    return packages_distributions().get(package, [package])[0]
