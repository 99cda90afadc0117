"""Errors, and the wording that they share."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

from reports.errors import InputError

LESS_MEMORY = "Lower batch_size, eval_batch_size, --max-length or --max-train, or give the job more."


class Declined(Exception):
    """Raised by a method that can't serve a task or target. The message becomes the row's reason."""


class JobFailed(Exception):
    """Stands for the failure of a job, which may have run in another process. The message is the reason."""


class RuntimeMismatch(RuntimeError):
    """A real run of a predictor gave other answers than the trace that was scored."""


class NotCapturable(RuntimeError):
    """Why a model can't run as CUDA graphs. It then runs on the eager path."""


class NoOnnxForm(Exception):
    """Why a model can't be one ONNX graph. The message goes on from "It can't be written as ONNX: "."""


def unknown(kind: str, value: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not one of `known`, with the nearest that is."""
    names = list(known)
    hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(value.lower(), names, n=1))
    return InputError(f"Unknown {kind} {value!r}.{hint} Choose from: {', '.join(names)}.")


def unavailable(model: str, error: Exception) -> InputError:
    """The error for a model that can't be fetched or read."""
    absent = ", which is no folder here" * (not Path(model).is_dir())
    return InputError(
        f"Can't load the model {model!r}{absent} ({describe(error)}). Give a name on huggingface.co that this machine "
        "can reach, or a folder written by save_pretrained that holds the tokenizer too."
    )


def damaged_export(folder: Path, error: Exception) -> InputError:
    return InputError(f"The export {folder} is damaged ({describe(error)}). Copy or export it again.")


def no_tokens(row: object) -> InputError:
    return InputError(
        f"The text {row!r} has no tokens, and the model's tokenizer adds none such as [CLS]. Leave that row out."
    )


def not_finite(precision: str) -> FloatingPointError:
    way_out = "The model's weights are damaged, or have diverged." if precision == "fp32" else "Try --precision fp32."
    return FloatingPointError(f"Some logits are not finite. {way_out}")


def describe(error: BaseException) -> str:
    """An exception in one line."""
    if isinstance(error, JobFailed | NotCapturable):
        return str(error)
    lines = str(error).strip().splitlines()
    text = f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
    # A GPU's allocator, a CPU's and Python's have no class of error in common.
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", text):
        return f"Out of memory. {LESS_MEMORY} ({text[:150]})"
    return text


def verdict(error: Exception) -> tuple[Literal["declined", "failed"], str]:
    """The status and reason of a row whose method raised this."""
    return ("declined", str(error)) if isinstance(error, Declined) else ("failed", describe(error))
