"""BERT-nL (Li et al. 2020): the first n layers of the pre-trained backbone under a standard head, all fine-tuned."""

from harness import Context, Predictor, StaticMethod


class BertNL(StaticMethod):
    """The backbone's first n layers, fine-tuned."""

    name = "bert-nl"
    title = "BERT-nL"
    version = 1
    family = "pruning"
    several_labels = True

    def train(self, context: Context) -> Predictor:
        model = context.pretrained(depth=self.depth)
        context.fit(model, self)
        return Predictor([model])
