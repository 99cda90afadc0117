"""The whole backbone, fine-tuned: the reference for every speed-up, and the teacher of the methods that need one."""

from harness import Context, Method, Predictor, Setup


class Baseline(Method):
    """The full backbone, fine-tuned; or the classifier that `--baseline` names, as it stands."""

    name = "baseline"
    title = "Baseline"
    version = 1
    starts_from = "baseline"
    several_labels = True

    def work(self, setup: Setup) -> float:
        return 0 if setup.given_outputs else super().work(setup)

    def train(self, context: Context) -> Predictor:
        if context.setup.given_outputs:
            return Predictor([context.given()])
        model = context.pretrained()
        context.fit(model, self)
        return Predictor([model])
