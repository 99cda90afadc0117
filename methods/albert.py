"""ALBERT (Lan et al. 2020): one layer's weights, run at every depth, over narrow embeddings.

It has a ninth of BERT's weights and all of its cost, so only an early exit makes it faster. PABEE's authors use it so.
"""

from harness import Context, FineTune, Method, Needs, Predictor, Setup
from methods.pabee import Pabee

ALBERT = "albert/albert-base-v2"


class Albert(Method):
    """ALBERT, fine-tuned."""

    name = "albert"
    title = "ALBERT"
    version = 1
    family = "sharing"
    several_labels = True
    shortfall = "sharing weights saves bytes, and no time"

    model: str = ALBERT
    """The pre-trained ALBERT."""

    def needs(self, setup: Setup) -> Needs:
        return {"model": FineTune(model=self.model, **self.recipe())}

    def work(self, setup: Setup) -> float:
        return 0

    def train(self, context: Context) -> Predictor:
        return context.predictor("model")


class AlbertPabee(Pabee):
    """PABEE on ALBERT."""

    name = "albert-pabee"
    title = "ALBERT + PABEE"
    version = 1
    family = "sharing"
    several_labels = True

    model: str | None = ALBERT
