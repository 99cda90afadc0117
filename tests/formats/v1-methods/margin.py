"""Early exit from DeeBERT's stages, by a lead that has to be wider the more layers are left."""

import numpy as np

from harness import ExitRule, Knob, Method


class WideMargin(ExitRule):
    knob = Knob(name="margin", exit_when=">", low=0, high=1)

    def __init__(self, depth, power):
        self.depth, self.power = depth, power

    def measure(self, seen):
        ranked = np.sort(np.exp(seen.log_probabilities))
        return (ranked[:, -1] - ranked[:, -2]) * (len(seen.logits) / self.depth) ** self.power


class Margin(Method):
    """Early exit when the best class leads the second by enough."""

    name, title, regression = "margin", "Margin", False
    rule_options = frozenset({"power"})

    power: float = 0.5

    def needs(self, setup):
        return {"stages": setup.method("deebert")}

    def train(self, context):
        return context.predictor("stages")

    def exit_rule(self, setup):
        return WideMargin(setup.backbone.shape.depth, self.power)
