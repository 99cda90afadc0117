"""The settings of `load_model`."""

from typing import Literal

from pydantic import Field, PositiveInt

from harness.options import Options


class ServingSettings(Options):
    """How a model runs. What is None is as exported; for another classifier, auto, fp32 and batches of 32."""

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None = None
    runtime: Literal["auto", "native", "packed", "reference", "onnx"] | None = None
    batch_size: PositiveInt | None = None
    max_length: int | None = Field(default=None, ge=8)
    """Of a classifier that is no export. By default, its tokenizer's."""
