"""ALBERT (Lan et al. 2020): one layer's weights, run at every depth, over narrow embeddings.

It has a ninth of BERT's weights and all of its cost, so only an early exit makes it faster. PABEE's authors use it so.
"""

from harness import Context, Method, Needs, Predictor, Setup
from methods.pabee import Pabee

ALBERT = "albert/albert-base-v2"


class Albert(Method):
    """ALBERT, fine-tuned."""

    name = "albert"
    title = "ALBERT"
    family = "sharing"
    shortfall = "sharing weights saves bytes, and no time"

    model: str = ALBERT

    def needs(self, setup: Setup) -> Needs:
        return {"model": setup.checkpoint(self.model)}

    def work(self, setup: Setup) -> float:
        return 3 * self.epochs * setup.checkpoint(self.model).shape.token_flops()

    def train(self, context: Context) -> Predictor:
        model = context.pretrained("model")
        context.fit(model, self)
        return Predictor([model])


class AlbertPabee(Pabee):
    """PABEE on ALBERT."""

    name = "albert-pabee"
    title = "ALBERT + PABEE"
    family = "sharing"

    model: str | None = ALBERT
