"""Our training loop against transformers' `Trainer`: the same MNLI pairs, one update each in turn."""

import datasets
import numpy as np
import pytest
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

from harness import task_loss
from harness.models.attention import fused_attention
from harness.training.loop import Loop

GROUPED_BATCHES = 50
"""`Trainer` sorts by length within this many batches."""


class TakeTurns(transformers.TrainerCallback):
    """After each of `Trainer`'s updates, makes one of ours. The first of each, which allocates, is not timed."""

    def __init__(self, loop, device):
        self.loop, self.device, self.ours, self.theirs, self.resumed = loop, device, 0.0, 0.0, None

    def on_step_end(self, args, state, control, **others):
        paused = self.device.clock()
        with fused_attention():
            self.loop.update(max(state.global_step - 2, 0))
        before, self.resumed = self.resumed, self.device.clock()
        if before is not None:
            self.theirs += paused - before
            self.ours += self.resumed - paused


@pytest.fixture
def compare(benchmark, config, device, data, backbone, figure, tmp_path):
    """Trains both on `rows`, which `Trainer` takes in that order. Gives our examples per second over its."""
    recipe = config.method("baseline", "mnli")

    def run(title, rows, padding, precision):
        tokenizer = transformers.AutoTokenizer.from_pretrained(config.backbone)
        split = data.train.take(np.concatenate([rows[: recipe.batch_size], rows]))
        columns = map(list, zip(*split.inputs.texts, strict=True))
        tokens = tokenizer(*columns, padding=padding, truncation=True, max_length=config.max_length)
        model = backbone.load(3)
        loop = Loop(
            model,
            lambda batch: task_loss(model(batch), batch.labels),
            recipe,
            split=data.train,
            rows=rows,
            lengths=backbone.tokenizer.encode(data.train.inputs).lengths,
            device=device,
        )
        arguments = transformers.TrainingArguments(
            tmp_path,
            learning_rate=recipe.learning_rate,
            per_device_train_batch_size=recipe.batch_size,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            optim="adamw_torch_fused",
            use_cpu=device.where.type == "cpu",
            bf16=precision == "bf16",
            save_strategy="no",
            disable_tqdm=True,
            report_to=[],
        )
        trainer = transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(
                config.backbone, num_labels=3, use_kernels=False
            ),
            arguments,
            train_dataset=datasets.Dataset.from_dict({**tokens, "labels": split.labels.tolist()}),
            processing_class=tokenizer,
            callbacks=[turns := TakeTurns(loop, device)],
        )
        assert benchmark.pedantic(trainer.train, rounds=1).global_step == loop.steps + 1
        rates = f"{len(rows) / turns.ours:.2f} against {len(rows) / turns.theirs:.2f} examples/s, {loop.steps} updates"
        return figure(f"training, over Trainer {title}", turns.theirs / turns.ours, rates)

    run.batch_size = recipe.batch_size
    return run


def test_against_padding_to_the_maximum_length(compare):
    assert compare("in fp32, padded", np.arange(8 * compare.batch_size), "max_length", "fp32") >= 2.5


def test_against_length_grouping(compare, data, backbone, device):
    lengths = backbone.tokenizer.encode(data.train.inputs).lengths[: GROUPED_BATCHES * compare.batch_size]
    generator = torch.Generator().manual_seed(0)
    rows = get_length_grouped_indices(lengths.tolist(), compare.batch_size, GROUPED_BATCHES, generator)
    assert compare("with length grouping", np.array(rows), False, device.precision) >= 1.1
