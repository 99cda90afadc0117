"""A model's one graph on the clock, in the place of a `Runner`."""

import numpy as np

from harness.clock.workload import Subject
from harness.deploy.graph import serve
from harness.models.storage import load_predictor
from harness.runtime.exits import Policy
from harness.runtime.runner import Answers, BatchRunner
from harness.tasks.task import Inputs

SMALL_FLOPS = 1e9
"""For a text. Below it, Python's share of the time is more than half precision could save."""


def graph_pays(subject: Subject) -> bool:
    """Whether a CPU serves it best as one graph, which is in float32."""
    return subject.traced_precision == "fp32" or subject.costs[1].mean() < SMALL_FLOPS


class GraphRunner(BatchRunner):
    """It starts from the texts, and has its policy inside. It tells the logits of the answering stage alone."""

    def __init__(self, subject: Subject) -> None:
        predictor = load_predictor(subject.folder)
        super().__init__(predictor)
        self.served = serve(predictor, subject.policy, several_labels=subject.trace.several_labels)

    def run_batch(self, inputs: Inputs, rows: np.ndarray, policy: Policy | None) -> Answers:
        logits, exits = self.served.answer([inputs.texts[row] for row in rows])
        stage_logits = np.full((len(self.tokenizers), len(rows), self.outputs), np.nan)
        stage_logits[exits, np.arange(len(rows))] = logits
        return Answers(rows, stage_logits, exits)
