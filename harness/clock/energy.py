"""A GPU's energy, from the counter that NVIDIA's driver keeps for Volta and later cards."""

import logging
import time
from collections.abc import Callable
from functools import cache, partial

import torch

from harness.clock.interleave import Arm
from harness.device import Device, undisturbed

log = logging.getLogger(__name__)
SETTLING_SECONDS, SECONDS = 0.5, 2.0
"""The counter moves in steps of up to a tenth of a second, so that turns are too short for it."""


def joules_per_1000(device: Device, arm: Arm) -> float | None:
    """From whole passes over the arm's batches, once the card has had time to reach that load."""
    if device.where.type != "cuda":
        return None
    millijoules = _counter(device.where)
    if millijoules is None:
        return None
    with undisturbed():
        _keep_busy(arm, SETTLING_SECONDS)
        before = millijoules()
        examples = _keep_busy(arm, SECONDS)
        return (millijoules() - before) / examples


def _keep_busy(arm: Arm, seconds: float) -> int:
    """Gives the number of examples. Each batch waits for its answers, so that no work is left on the device."""
    deadline, examples = time.monotonic() + seconds, 0
    while not examples or time.monotonic() < deadline:
        for batch in arm.batches:
            arm.run(batch)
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
