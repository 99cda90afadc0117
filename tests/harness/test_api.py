"""The public names of `harness`, which are listed once and loaded on first use."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import harness


def test_a_type_checker_and_python_see_the_same_objects():
    tree = ast.parse(Path(harness.__file__).read_text("utf-8"))
    [listed] = [statement.body for statement in tree.body if isinstance(statement, ast.If)]
    # Only `import x as x` tells a type checker that x is public.
    assert all(alias.asname == alias.name for line in listed for alias in line.names)
    imported = {}
    exec(compile(ast.Module(listed, []), "listed", "exec"), {}, imported)
    assert len(imported) == sum(len(line.names) for line in listed)
    assert {name: getattr(harness, name) for name in harness.__all__} == imported


def test_dir_shows_the_public_names_alone():
    assert {"run", "Method", "InputError"} < set(harness.__all__)
    assert [name for name in dir(harness) if not name.startswith("__")] == harness.__all__


def test_no_submodule_shadows_a_public_name():
    """Importing `harness.x` sets the attribute `x`, and `__getattr__` is then never asked for it."""
    folders = {path.name for path in Path(harness.__file__).parent.iterdir() if path.is_dir()}
    modules = {module.name for module in pkgutil.iter_modules(harness.__path__)}
    assert {"sweep", "errors", "presets"} < folders | modules
    assert (folders | modules | set(vars(harness))) & set(harness.__all__) == set()


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'harness' has no attribute 'rum'"):
        _ = harness.rum


def test_listing_the_names_imports_no_library():
    code = "import harness, sys; assert 'run' in dir(harness); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "numpy", "pydantic"} & set(imported)
