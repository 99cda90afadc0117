"""The one runtime of a run that names none."""

import logging
from collections.abc import Sequence

from harness.clock.fastest import able, fastest
from harness.device import Device
from harness.models.checkpoint import Checkpoint
from harness.runtime.choice import Runtime
from harness.sweep.config import Config
from harness.sweep.ledger import SweepRecord
from reports.errors import InputError
from reports.folder import read_results

log = logging.getLogger(__name__)


def runtime_for(config: Config, device: Device, models: Sequence[Checkpoint], earlier: SweepRecord | None) -> Runtime:
    """That of the run's folder, if it has one; or the fastest for the first of the models, of those that run all."""
    encoders = [model for model in models if not model.opaque]
    if not encoders or config.executor == "slurm":  # this machine can't tell what the nodes have
        return "packed"
    activations = {model.activation for model in encoders}
    runtimes = able(device, activations, max(model.weight_bytes() for model in encoders))
    former = _former_runtime(config, earlier)
    for runtime in runtimes:
        if runtime == former:
            return runtime
    return fastest(runtimes, device, encoders[0].shape)


def _former_runtime(config: Config, earlier: SweepRecord | None) -> str | None:
    try:
        return read_results(config.run_folder).config.get("runtime")
    except InputError:  # there are no results yet, or some that the plan will refuse to replace
        return earlier.config.get("runtime") if earlier else None
