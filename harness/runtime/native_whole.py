"""A lone example through all its stages, and their exit rule, in one call of the native kernels.

Between two layers Python finds its own code gone from the caches, and takes a fifth as long as a layer of BERT-base.
"""

import ctypes
from functools import cache
from typing import Any, get_args

import numpy as np
import torch

from harness.models.encoder import Encoder
from harness.models.predictor import Predictor
from harness.models.tokens import Tokens
from harness.runtime.exits import COMPARISONS, ExitRule, Measure, Policy
from harness.runtime.native import NativeStage
from harness.runtime.native_program import NOT_IN_TABLES, addresses

MEASURES = (None, *get_args(Measure))


class Rule(ctypes.Structure):
    """As in kernels/exits.h."""

    _fields_ = (
        ("knob", ctypes.c_double),
        ("measure", ctypes.c_int),
        ("exit_below", ctypes.c_int),
        ("exit_at", ctypes.c_int),
        ("exit_above", ctypes.c_int),
    )


NEVER = Rule()


@cache
def _keeps_its_form(kind: type[ExitRule]) -> bool:
    """A subclass that measures or exits in a way of its own doesn't inherit a native form."""
    owner: Any = next(base for base in kind.__mro__ if "native_form" in vars(base))
    return kind.measure is owner.measure and kind.exits is owner.exits


@cache
def _exits_below_at_above(exit_when: str) -> list[bool]:
    return COMPARISONS[exit_when]([-1, 0, 1], 0).tolist()


def can_run_whole(predictor: Predictor) -> bool:
    """Whether its stages are all in the kernels, heads too, and read the same tokens at the same positions."""
    if predictor.custom_stages or predictor.custom or predictor.blend:
        return False
    readings = {(encoder.tokenizer.fingerprint, _padding_counted_from(encoder)) for encoder in predictor.encoders}
    return len(readings) == 1


def _padding_counted_from(encoder: Encoder) -> int | None:
    return encoder.model.config.pad_token_id if encoder.family.positions_follow_padding else None


class Whole:
    """The programs of a predictor that `can_run_whole`."""

    def __init__(self, stages: list[NativeStage], outputs: int) -> None:
        self.stages, self.outputs = stages, outputs
        self.programs = (ctypes.c_void_p * len(stages))(*(stage.program.address for stage in stages))
        self.width = max(stage.width * stage.gives_hidden for stage in stages)

    def rule(self, policy: Policy | None, chance: float) -> Rule | None:
        """None for a rule that only Python has."""
        if policy is None or len(self.stages) == 1:
            return NEVER
        if policy.several_labels or self.outputs == 1 or not _keeps_its_form(type(policy.rule)):
            return None
        form = policy.rule.native_form(policy.knob, chance)
        return form and Rule(form[1], MEASURES.index(form[0]), *_exits_below_at_above(policy.rule.knob.exit_when))

    def answer(self, tokens: Tokens, rule: Rule) -> tuple[np.ndarray, int]:
        """Logits [stages, 1, outputs], which are NaN after the stage that answers; and that stage."""
        first, count = self.stages[0], len(self.stages)
        indices = first.begin(tokens).indices
        hidden = np.empty((len(tokens.ids), self.width), np.float32)
        logits = np.full((count, 1, self.outputs), np.nan, np.float32)
        arrays = addresses(tokens.lengths, *indices, hidden, logits)
        threads = torch.get_num_threads()
        stage = first.program.library.run_until_exit(self.programs, count, self.outputs, rule, threads, arrays)
        if stage < 0:
            raise IndexError(NOT_IN_TABLES)
        return logits.astype(float), stage
