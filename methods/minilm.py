"""MiniLM's distillation (Wang et al. 2020), on the task: the last layer's attention and the relations of its values.

The paper distils during pre-training, with no labels. Here the task's own loss is added, and the student starts as the
backbone's first layers, so this is not the released checkpoint.
"""

from typing import Self

from torch import Tensor

from harness import Context, Declined, Needs, Predictor, Setup, StaticMethod, TrainingBatch, Walk, task_loss

MASKED = -1e9


def relations(walk: Walk) -> list[Tensor]:
    """Q K^T and V V^T of the last layer, scaled, each [B, A, S, S]."""
    query, key, value = walk.by_head(-1)
    return [(left @ right.mT).float() / left.shape[-1] ** 0.5 for left, right in ((query, key), (value, value))]


def relation_loss(student: Tensor, teacher: Tensor, pairs: Tensor) -> Tensor:
    """KL(teacher || student) of each token's softmax over its `pairs` [B, S, S], averaged over heads and tokens."""
    real = pairs.any(-1)
    ours, theirs = (scores.masked_fill(~pairs[:, None], MASKED).log_softmax(-1) for scores in (student, teacher))
    return (theirs.exp() * (theirs - ours)).sum(-1).mean(1)[real].mean()


class MiniLm(StaticMethod):
    """MiniLM's self-attention distillation, on the task."""

    name = "minilm"
    title = "MiniLM-style"
    version = 1
    family = "distillation"
    several_labels = True

    def for_target(self, setup: Setup, target: float) -> Self:
        setup.require_same_tokens()
        if setup.backbone.shape.heads != setup.baseline.shape.heads:
            raise Declined("each attention head follows one of the baseline's, which has another number")
        return super().for_target(setup, target)

    def needs(self, setup: Setup) -> Needs:
        return {"teacher": setup.method("baseline")}

    def work(self, setup: Setup) -> float:
        return super().work(setup) + self.epochs * setup.baseline.shape.token_flops()

    def train(self, context: Context) -> Predictor:
        teacher, student = context.teacher("teacher").encoder, context.pretrained(depth=self.depth)

        def loss(batch: TrainingBatch) -> Tensor:
            walk, teachers = student.encoder.walk(batch), teacher.walk(batch)
            both_see = walk.sees(-1) & teachers.sees(-1)
            attention, values = (
                relation_loss(ours, theirs, both_see)
                for ours, theirs in zip(relations(walk), relations(teachers), strict=True)
            )
            logits = student.head(walk.pooled)
            weight = batch.token_weight(student.encoder.tokenizer)
            return task_loss(logits, batch.labels) + weight * attention + weight * values

        context.fit(student, self, loss)
        return Predictor([student])
