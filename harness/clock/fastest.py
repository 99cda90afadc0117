"""`--runtime auto`: the fastest runtime that runs some models on this machine, from a short timing that is stored."""

import json
import logging
from collections.abc import Sequence, Set
from contextlib import suppress
from functools import cache, partial

import numpy as np
import torch

from harness.clock.interleave import Arm, Interleaving
from harness.clock.stand_ins import random_classifier, random_texts
from harness.device import Device
from harness.digest import digest
from harness.models.flops import Shape
from harness.models.predictor import Predictor
from harness.runtime.choice import Runtime, libraries
from harness.runtime.native_library import cache_folder, obstacle_to_library
from harness.runtime.native_program import ACTIVATIONS as NATIVE_ACTIVATIONS
from harness.runtime.runner import RUNTIME_VERSION, Runner
from reports.errors import InputError
from reports.files import write_file

log = logging.getLogger(__name__)
DEPTH, ROWS, ROUNDS, VOCABULARY = 2, 8, 3, 100
BERT_BASE = Shape(depth=12, width=768, feed_forward=3072, heads=12)
MARGIN = 1.1
"""By which a runtime must beat one that is listed before it, so that noise doesn't decide."""


def able(device: Device, activations: Set[str] = frozenset(), weight_bytes: int = 0) -> list[Runtime]:
    """The tuned runtimes there that run encoders with those activations, and with weights of up to that size."""
    if device.where.type != "cpu":
        return ["packed"]
    from harness.runtime import onnx_graph

    native = activations <= set(NATIVE_ACTIVATIONS) and not obstacle_to_library()
    fits_a_graph = activations <= set(onnx_graph.ACTIVATIONS) and weight_bytes < 0.9 * onnx_graph.MAX_BYTES
    onnx = device.precision == "fp32" and fits_a_graph
    can: dict[Runtime, bool] = {"native": native, "packed": True, "onnx": onnx}
    return [runtime for runtime in can if can[runtime]]


def fastest(runtimes: Sequence[Runtime], device: Device, shape: Shape = BERT_BASE) -> Runtime:
    """For layers like those of `shape`, with single texts and batches counting alike."""
    if len(runtimes) == 1:
        return runtimes[0]
    seconds = _stored_seconds(tuple(runtimes), device, shape.width, shape.heads, shape.feed_forward)
    return next(runtime for runtime in runtimes if seconds[runtime] <= MARGIN * min(seconds.values()))


@cache
def _stored_seconds(runtimes: tuple[Runtime, ...], device: Device, *sizes: int) -> dict[str, float]:
    code = [RUNTIME_VERSION, {runtime: libraries(runtime) for runtime in runtimes}]
    name = f"{digest([code, device.hardware, device.precision, sizes])}.json"
    # A copy that is damaged is made again, and a cache that is read-only gets none.
    with suppress(OSError, ValueError):
        return json.loads((cache_folder() / name).read_bytes())
    log.info("Timing the runtimes (%s), once for this machine and width.", ", ".join(runtimes))
    seconds = _seconds(runtimes, device, *sizes)
    with suppress(OSError, InputError):
        write_file(cache_folder() / name, json.dumps(seconds))
    return seconds


def _seconds(runtimes: Sequence[Runtime], device: Device, width: int, heads: int, units: int) -> dict[str, float]:
    """For each, the geometric mean of a text's time alone and in a batch."""
    inputs, tokenizer = random_texts(ROWS, VOCABULARY)
    sizes = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": units}
    with torch.random.fork_rng(devices=[]):
        model = random_classifier(tokenizer, vocab_size=VOCABULARY, num_hidden_layers=DEPTH, **sizes)
    runners = [Runner(Predictor([model]), device, runtime) for runtime in runtimes]
    times = []
    for batches in (list(np.arange(ROWS)[:, None]), [np.arange(ROWS)]):
        arms = [Arm(partial(runner.run_batch, inputs, policy=None), batches) for runner in runners]
        interleaving = Interleaving(arms, device, "runtimes")
        for number in range(1 + ROUNDS):
            interleaving.run_round(warm_up=number == 0)
        for arm in arms:
            if arm.error:
                raise arm.error
        times.append([np.min(arm.seconds, axis=0).sum() / ROWS for arm in arms])  # other work only ever adds
    return dict(zip(runtimes, np.sqrt(np.prod(times, axis=0)).tolist(), strict=True))
