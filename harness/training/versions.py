"""What stands for a job's code in its key: the versions that its classes declare, or else their source."""

import inspect
import sys
from functools import cache
from pathlib import Path

from harness.digest import digest
from harness.training.method import Job
from harness.training.plugins import FILE_MODULE, is_built_in

FIRST_DIGESTS = {
    "Albert 1": "16a6c05e7a169718bcdeb80e",
    "AlbertPabee 1, Pabee 1": "f6eebdd9a268017ec7c262e5",
    "Baseline 1": "38dd138ea42d15f6401f7703",
    "BaselineOutputs 1": "4f53cda18c2baa0c0354bb5f",
    "BertNL 1": "c6b551b4ca76d8b1ba25c6a4",
    "BertSmall 1": "1a8837407d54bb0a58101c4e",
    "Berxit 1": "18bbcd44a7319ac6748e142a",
    "Cascade 1": "0ca9a07a115c927f663ad88d",
    "CascadeBert 1": "2fd28c6f0e7ea4f254d1f2e2",
    "DeeBert 1": "e2825a58b38e300153e6389d",
    "DistilBert 1": "f7ae1bacf68249d6b48b6e3a",
    "FastBert 1": "60d845937ef82cfa1561d67a",
    "FineTune 1": "4f53cda18c2baa0c0354bb5f",
    "Fold 1": "2fd28c6f0e7ea4f254d1f2e2",
    "HeadPruning 1": "a75e13dec5428547f99ddbbd",
    "Int8 1": "014d46641ecfde4376a9497f",
    "Kd 1": "0abc6fa355d0689bb432908d",
    "LayerDrop 1": "934466d241f55534a1f89dca",
    "LayerDropping 1": "e92ea6cd8421378251925b46",
    "MagnitudePruning 1": "3d70c03e96f9d46e52dee33e",
    "MiniLm 1": "54489e02731f9baca3991d2d",
    "Pabee 1": "b47d81ecd25ade3029695dc2",
    "Pkd 1": "7d747f75c24da663bf995657",
    "Q8Bert 1": "e5e7e9106226b036e2cfc6d2",
    "Relay 1": "71c87cb140ba0a1418198551",
    "RightTool 1": "60409295e2b2cdd9e115c3e7",
    "Skipping 1": "934466d241f55534a1f89dca",
    "Theseus 1": "442122ab7bb2b9077c432fca",
    "TinyBert 1": "00324bd84147daa189f588cb",
    "WidthPruning 1": "4925995891163c8badfa055a",
}
"""What stands for the built-in jobs at version 1 in users' stores. Never change a line, or their models are lost."""


@cache
def code_digest(kind: type[Job]) -> str:
    """Of a job's class and those that it extends. TRAINING_VERSION stands for the rest of the harness."""
    by_module: dict[str, list[type]] = {}
    for base in _lineage(kind):
        by_module.setdefault(base.__module__, []).append(base)
    versions, sources = [], []
    for module, classes in by_module.items():
        if _is_versioned(classes[0]) or _package(module) == "harness":
            versions += [_named_version(base) for base in classes if _is_versioned(base)]
        else:
            sources.append(_source(module))
    if sources:
        return digest([*sources, *versions])
    return FIRST_DIGESTS.get(", ".join(versions)) or digest(versions)


def _lineage(kind: type[Job]) -> list[type]:
    """The class, then its bases. A composed method has the name of the class that it renames, which stands for it."""
    jobs = (base for base in kind.__mro__ if issubclass(base, Job))
    return list({(base.__module__, base.__name__): base for base in jobs}.values())


def _is_versioned(kind: type) -> bool:
    """An inherited version says nothing of what the subclass adds."""
    return isinstance(vars(kind).get("version"), int)


def _named_version(kind: type) -> str:
    """A plugin's is named in full, so that it can't be taken for another's."""
    package, version = _package(kind.__module__), f"{kind.__name__} {vars(kind)['version']}"
    if package == "harness" or is_built_in(kind):
        return version
    home = Path(inspect.getfile(kind)).name if package.startswith(FILE_MODULE) else package
    return f"{home} {vars(kind).get('name', '')} {version}"


def _source(module: str) -> list[str]:
    """A package may keep a part of a job in any of its files."""
    if module.startswith(FILE_MODULE):
        return [module]  # which holds the file's hash
    folders = getattr(sys.modules.get(_package(module)), "__path__", ())
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    return [file.read_bytes().hex() for file in files or [Path(inspect.getfile(sys.modules[module]))]]


def _package(module: str) -> str:
    return module.partition(".")[0]
