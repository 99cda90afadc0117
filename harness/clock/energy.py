"""A GPU's energy, from the counter that NVIDIA's driver keeps for Volta and later cards."""

import logging
import time
from collections.abc import Callable
from functools import cache, partial

import torch

from harness.clock.interleave import Lane
from harness.device import Device, undisturbed

log = logging.getLogger(__name__)
SETTLING_SECONDS, SECONDS = 0.5, 2.0
"""The counter moves in steps of up to a tenth of a second, so that turns are too short for it."""


def joules_per_1000(device: Device, lane: Lane) -> float | None:
    """From whole passes over the lane's batches, once the card has had time to reach that load."""
    millijoules = _counter(device.where) if device.where.type == "cuda" else None
    if millijoules is None:
        return None
    with undisturbed():
        _keep_busy(lane, SETTLING_SECONDS)
        before = millijoules()
        examples = _keep_busy(lane, SECONDS)
        return (millijoules() - before) / examples


def _keep_busy(lane: Lane, seconds: float) -> int:
    """Gives the number of examples. Each batch waits for its answers, so that no work is left on the device."""
    deadline, examples = time.monotonic() + seconds, 0
    while not examples or time.monotonic() < deadline:
        for batch in lane.batches:
            lane.run(batch)
            examples += len(batch)
    return examples


@cache
def _counter(where: torch.device) -> Callable[[], int] | None:
    import pynvml

    try:
        pynvml.nvmlInit()
        # NVML numbers the cards in an order of its own, and ignores CUDA_VISIBLE_DEVICES.
        card = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(where).uuid}")
        pynvml.nvmlDeviceGetTotalEnergyConsumption(card)
    except pynvml.NVMLError as error:
        log.info("The driver gives no energy for %s (%s).", where, error)
        return None
    return partial(pynvml.nvmlDeviceGetTotalEnergyConsumption, card)
