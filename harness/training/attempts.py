"""Running a job, and running it once more if its model collapses, as fine-tuning on few rows sometimes does."""

import logging
from dataclasses import replace

import numpy as np
import torch

from harness.models.attention import fused_attention
from harness.models.predictor import Predictor
from harness.runtime.runner import Runner
from harness.training.method import PREDICT_BATCH_SIZE, Context, Job, Tensors
from harness.training.thresholds import set_thresholds
from reports.metrics import collapsed

log = logging.getLogger(__name__)
CHECKED_ROWS = 200
FEWEST_TRAINED, FEWEST_HELD_OUT = 100, 50
"""Fewer training rows explain a collapse better than luck does, and fewer of the holdout can't show one."""


def run_job(job: Job, context: Context) -> tuple[Predictor | Tensors, bool]:
    """Its result, and whether that is of a second attempt. The second stands, whatever it gives."""
    result = _attempt(job, context)
    trained_anything = context.snapshots.fit > 0
    if not (trained_anything and isinstance(result, Predictor) and _has_collapsed(result, context)):
        return result, False
    log.warning("  %s gives nearly all of the holdout one answer. It is trained once more.", context.title)
    del result
    [other_seed] = np.random.SeedSequence([context.seed, 1]).generate_state(1)
    return _attempt(job, replace(context, seed=int(other_seed))), True


def _attempt(job: Job, context: Context) -> Predictor | Tensors:
    setup = context.setup
    torch.manual_seed(context.seed)
    with fused_attention():
        result = job.train(context)
    if isinstance(result, Predictor) and setup.task.several_labels:
        given = context.given() if setup.given_outputs else None
        set_thresholds(result, context.holdout, setup.task.metric, context.device, given)
    return result


def _has_collapsed(predictor: Predictor, context: Context) -> bool:
    """Whether any of its complete models has. An early exit near the input may well know nothing."""
    holdout, kind = context.holdout, context.setup.task.kind
    if len(context.train) < FEWEST_TRAINED or len(holdout) < FEWEST_HELD_OUT:
        return False
    rows = np.sort(np.random.RandomState(0).permutation(len(holdout))[:CHECKED_ROWS])
    answers = Runner(predictor, context.device).run(holdout.inputs, PREDICT_BATCH_SIZE, rows=rows, title=context.title)
    complete = answers.stage_logits[~np.array(predictor.continued)]
    return any(collapsed(holdout.labels[rows], kind.predictions(logits)) for logits in complete)
