"""From workloads to a record of timings, and its folder."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import torch

from harness.clock.machine import provenance
from harness.clock.measure import time_workload
from harness.clock.settings import ClockSettings
from harness.clock.workload import Workload
from harness.device import Device
from reports.errors import InputError
from reports.files import check_writable
from reports.folder import TIMING_FILES, write_timings
from reports.ownership import check_own
from reports.privacy import without_folders
from reports.timings import TimedModel, Timings

log = logging.getLogger(__name__)


def timings_of(models: list[TimedModel], settings: ClockSettings, *, synthetic: bool = False) -> Timings:
    """With the hardware, threads and versions that are in use now."""
    return Timings(
        synthetic=synthetic,
        hardware=settings.on.hardware,
        host=Device(torch.device("cpu")).hardware,
        threads=torch.get_num_threads(),
        settings=settings.model_dump(mode="json"),
        provenance=provenance(settings.runtime),
        models=[_without_folders(model) for model in models],
    )


def _without_folders(model: TimedModel) -> TimedModel:
    return model.model_copy(update=without_folders(model.model_dump(include={"reason", "eager_reason"})))


def time_and_write(
    workloads: Sequence[Workload], settings: ClockSettings, out: Path | None, parent: Path, *, synthetic: bool = False
) -> Timings:
    """Write into `out`, or a new folder in `parent`, after each workload, so that an interruption loses only one."""
    kind = settings.on.where.type
    out = out or parent / f"{kind}-{settings.runtime}-{settings.precision}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    if (out / "results.json").exists():
        raise InputError(f"{out} holds a run, whose own timings would be replaced. Give another --out.")
    check_own(out / name for name in ("timings.json", *TIMING_FILES))
    check_writable(out, "--out")
    models: list[TimedModel] = []
    with settings.using_threads():
        log.info("Timing the %s runtime in %s on %s.", settings.runtime, settings.precision, settings.on.hardware)
        for workload in workloads:
            models += time_workload(workload, settings)
            timings = timings_of(models, settings, synthetic=synthetic)
            write_timings(out, timings)
    log.info("Written to %s.", out)
    return timings
