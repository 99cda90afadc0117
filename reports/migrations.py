"""How a stored record is brought up to today's version.

To change what a record holds or means, raise the default of its `format_version`, and that of every record that holds
it. Unless the change only adds fields whose defaults are true of older files, add a step here. That goes for a renamed
setting too, which is a key of `config` in `Local` and `Results`. `tests/formats` says which samples are then due.
"""

from collections.abc import Callable
from typing import Any

Values = dict[str, Any]


def _baseline_is_the_backbone(manifest: Values) -> Values:
    return manifest | {"baseline": manifest.get("backbone"), "baseline_revision": manifest.get("backbone_revision")}


STEPS: dict[tuple[str, int], Callable[[Values], Values]] = {
    ("Manifest", 1): _baseline_is_the_backbone,
}
"""By a record's class and version: from its JSON values to those of the next version."""


def migrated(kind: str, values: Values, latest: int) -> Values:
    for version in range(values["format_version"], latest):
        if (kind, version) in STEPS:
            values = STEPS[kind, version](values)
    return values | {"format_version": latest}
