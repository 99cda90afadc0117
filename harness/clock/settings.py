"""What the clock is told."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from harness.clock.fastest import able, fastest
from harness.device import Device
from harness.options import Options
from harness.runtime.choice import Runtime, device_for

MAX_REQUESTS, MAX_THREADS = 100_000, 1024


class ClockSettings(Options):
    """The options of `bench time`."""

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    runtime: Runtime = "auto"
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    batch_sizes: tuple[PositiveInt, ...] = Field(default=(8, 32), validate_default=True)
    """Batch 1 is always timed. The largest is also the most that the server takes at once."""
    rows: PositiveInt = 1024
    seconds: NonNegativeFloat = 300
    """The budget of each group of models that are timed together. The warm-up and two rounds run whatever it is."""
    rate: PositiveFloat | None = None
    p99_ms: PositiveFloat | None = None
    requests: Annotated[int, Field(ge=100, le=MAX_REQUESTS)] = 256
    memory: bool = True
    energy: bool = True
    """On a GPU whose driver counts it."""
    control: bool = True
    """Whether a second copy of the baseline runs too, as a test of the clock."""

    @field_validator("batch_sizes")
    @classmethod
    def _rising_from_one(cls, sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({1, *sizes}))

    def resolved(self, int8: Sequence[str] = ()) -> Self:
        """With this machine's choice in place of `auto`. `int8` has the titles of the models that are in int8."""
        device = device_for(self.runtime, self.device, self.precision, int8=int8)
        runtime = fastest(able(device), device) if self.runtime == "auto" else self.runtime
        return self.model_copy(update={"device": str(device.where), "precision": device.precision, "runtime": runtime})

    @property
    def on(self) -> Device:
        """The device, once it is resolved."""
        return Device(torch.device(self.device), self.precision)

    @contextmanager
    def using_threads(self) -> Iterator[None]:
        usual = torch.get_num_threads()
        torch.set_num_threads(self.threads or usual)
        try:
            yield
        finally:
            torch.set_num_threads(usual)
