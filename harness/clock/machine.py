"""What a record says of the machine that made it. It names no host or user."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

import torch

from harness.runtime.choice import Runtime, libraries
from reports.records import Provenance


def provenance(runtime: Runtime) -> Provenance:
    """The time, the system and the libraries' versions."""
    versions = {"accelbench": version("accelbench"), **libraries(runtime)}
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    return Provenance(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        system=f"{platform.system()} {platform.machine()}",
        versions={"python": platform.python_version(), **versions},
    )
