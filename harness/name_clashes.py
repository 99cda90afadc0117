"""accelbench's packages `methods` and `reports` have names that users give to their own code too."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

INSTALLED_IN = Path(__file__).parents[1]


def import_own_package(name: str) -> None:
    """Refuse a user's package or module of that name, without running it. Once imported, ours can't be replaced."""
    spec = find_spec(name)
    if spec is None:
        raise ModuleNotFoundError(f"accelbench's package {name!r} is missing. Install accelbench again.", name=name)
    found, *_ = spec.submodule_search_locations or [str(spec.origin)]
    if Path(found).resolve() != (INSTALLED_IN / name).resolve():
        raise ImportError(f"{found} is in the way of accelbench's own package {name!r}. Rename it.", name=name)
    import_module(name)
