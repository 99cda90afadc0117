"""`bench verify`: the contract, run on one method."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.commands.verify.checks import CHECKS
from harness.commands.verify.stand_ins import Backbone, StandIns
from harness.commands.verify.trial import Breach, Trial
from harness.sweep.config import merged
from harness.sweep.config_layers import load_config
from harness.training.registry import Plugins, Registry

log = logging.getLogger(__name__)


def verify_method(
    name: str,
    *,
    plugins: Plugins = (),
    options: Mapping[str, dict[str, Any]] | None = None,
    cache_dir: Path | str | None = None,
    family: Backbone = "bert",
) -> dict[str, str]:
    """For each check of the contract, how the method fails it; empty where it passes.

    Args:
        plugins: The file that defines the method, unless it is installed.
        options: By method, as in `bench.toml`. A checkpoint that a plugin's own option names is loaded as it is.
        cache_dir: A store for several calls to share. By default nothing is kept.
        family: The backbone's.
    """
    method = Registry(plugins).named(name.lower())
    faults = {}
    with tempfile.TemporaryDirectory() as scratch, _quiet():
        folder, by_method = Path(scratch), dict(options or {})
        settings: dict[str, Any] = {
            "training": by_method.pop("training", {}),
            "options": by_method,
            "plugins": list(plugins),
        }
        settings = merged(StandIns.save(folder).settings(family), settings)
        settings |= {"cache_dir": cache_dir or folder / "store", "timed_rows": 4}
        load_config(**settings | {"tasks": ["demo"]})  # a bad option is no fault of the method's
        trial = Trial(method, settings, folder)
        for check in CHECKS:
            title = check.__doc__ or check.__name__
            faults[title] = ""
            try:
                check(trial)
            except Exception as error:  # a plugin is anybody's code
                log.debug("", exc_info=True)
                faults[title] = str(error) if isinstance(error, Breach) else trial.explain(error)
                if check is CHECKS[0]:
                    break  # the others would only repeat it
    return faults


@contextmanager
def _quiet() -> Iterator[None]:
    """The progress of the tiny runs would bury the verdicts."""
    logger = logging.getLogger("harness")
    level = logger.level
    logger.setLevel(level if level == logging.DEBUG else logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
