"""Imports that a module lists for type checkers, done when each name is first used."""

import ast
import inspect
import sys
from importlib import import_module
from typing import Any, TypeGuard


class LazyImports:
    """The `from ... import ...` lines under a module's `if TYPE_CHECKING:`, read from its source."""

    def __init__(self, module_name: str) -> None:
        self.module = sys.modules[module_name]
        statements = ast.parse(inspect.getsource(self.module)).body
        [listed] = [statement.body for statement in statements if _is_for_type_checkers(statement)]
        self.homes: dict[str, str] = {}
        for line in listed:
            if isinstance(line, ast.ImportFrom):
                self.homes |= {alias.name: str(line.module) for alias in line.names}

    @property
    def names(self) -> list[str]:
        return sorted(self.homes)

    def load(self, name: str) -> Any:
        """Serves as the module's `__getattr__`."""
        if name not in self.homes:
            raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")
        return getattr(import_module(self.homes[name]), name)

    def listing(self) -> list[str]:
        """Serves as the module's `__dir__`: the listed names and Python's own, with no submodule or helper."""
        return [*self.names, *(name for name in vars(self.module) if name.startswith("__"))]


def _is_for_type_checkers(statement: ast.stmt) -> TypeGuard[ast.If]:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"
