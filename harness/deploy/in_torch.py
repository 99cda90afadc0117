"""An export's stages, or any fine-tuned classifier, on one of the runtimes that need torch."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from harness.clock.fastest import able, fastest
from harness.deploy.rules import policy_of
from harness.deploy.settings import ServingSettings
from harness.device import Device, has_bf16
from harness.errors import damaged_export, not_finite
from harness.models.checkpoint import Checkpoint, folder_revision
from harness.models.encoder import Encoder
from harness.models.predictor import Predictor
from harness.models.refusals import check_finite
from harness.models.storage import UnknownHead, load_predictor
from harness.runtime.choice import Runtime, device_for, runs_on
from harness.runtime.exits import Policy
from harness.runtime.runner import Answers, Runner
from harness.tasks.task import Inputs
from harness.training.registry import Plugins, registered_methods
from reports.errors import InputError
from reports.exported import Manifest
from reports.kinds import TaskKind

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class InTorch:
    """A predictor with its rule, and where it runs."""

    revision: str
    labels: tuple[str, ...]
    kind: TaskKind
    predictor: Predictor
    policy: Policy | None
    device: Device
    runtime: Runtime

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.predictor, self.device, self.runtime)

    def run(self, texts: list[tuple[str, ...]], batch_size: int) -> tuple[Answers, np.ndarray]:
        """Also [examples] whether each was longer than the stage that answered reads."""
        inputs, runner, examples = Inputs(texts), self.runner, np.arange(len(texts))
        batches = runner.batches(inputs, examples, batch_size)
        answers = Answers.join([runner.run_batch(inputs, batch, self.policy) for batch in batches])
        if not np.isfinite(answers.logits).all():
            raise not_finite(self.device.precision)
        cut = np.array([tokenizer.encode(inputs).cut for tokenizer in runner.tokenizers])
        return answers, cut[answers.exits, examples]


def load(model: str, manifest: Manifest | None, asked: ServingSettings, plugins: Plugins) -> InTorch:
    folder = Path(model).expanduser()
    if manifest and manifest.layout == "stages":
        registered_methods(plugins)  # and with them their own heads
        predictor = _stages(folder, manifest)
        labels, revision = manifest.labels, folder_revision(folder)
        kind = TaskKind.of(predictor.outputs, manifest.several_labels)
    else:
        found = Checkpoint.find(str(folder if folder.is_dir() else model), asked.max_length, fine_tuned=True)
        predictor, revision = Predictor([found.load_fine_tuned()]), found.revision
        kind = TaskKind.of(len(found.outputs), found.several_labels)
        labels = () if kind is TaskKind.SCORE else found.outputs
    runtime, device = _where(asked, manifest, predictor)
    return InTorch(
        revision=revision,
        labels=labels,
        kind=kind,
        predictor=predictor,
        policy=policy_of(manifest, predictor, plugins) if manifest else None,
        device=device,
        runtime=runtime,
    )


def _stages(folder: Path, manifest: Manifest) -> Predictor:
    try:
        predictor = load_predictor(folder)
    except InputError:
        raise
    except UnknownHead as error:
        raise InputError(f"{error} Install {manifest.plugin}, or give it as --plugin.") from error
    except Exception as error:  # json, tokenizers, safetensors and torch share no base class
        raise damaged_export(folder, error) from error
    check_finite(str(folder), predictor)
    return predictor


def _where(asked: ServingSettings, manifest: Manifest | None, predictor: Predictor) -> tuple[Runtime, Device]:
    """As it was exported, as far as this machine and the settings allow."""
    runtime: Runtime = manifest.runtime if manifest else "auto"
    precision = manifest.precision if manifest else "fp32"
    exported = runtime, precision
    if not runs_on(runtime, asked.device) or (runtime == "onnx" and asked.precision not in (None, "fp32")):
        runtime = "auto"
    runtime = asked.runtime or runtime
    int8_titles = [manifest.title] if manifest and predictor.int8 else []
    where = device_for(runtime, asked.device, "fp32", int8=int8_titles).where
    in_hardware = {"fp32": True, "bf16": has_bf16(where), "fp16": where.type == "cuda"}[precision]
    if not in_hardware or runtime == "onnx":
        precision = "fp32"
    device = device_for(runtime, str(where), asked.precision or precision)
    if runtime == "auto":
        runtime = _fastest_for(predictor, device)
    if manifest and (runtime, device.precision) != exported:
        log.warning("This model was measured on %s in %s. It runs on %s in %s.", *exported, runtime, device.precision)
    return runtime, device


def _fastest_for(predictor: Predictor, device: Device) -> Runtime:
    encoders = [module for module in predictor.modules() if isinstance(module, Encoder)]
    if not encoders:
        return "packed"  # every runtime runs it alike
    activations = {encoder.activation_name for encoder in encoders}
    weight_bytes = sum(weight.nbytes for weight in predictor.parameters())
    return fastest(able(device, activations, weight_bytes), device, encoders[-1].shape)
