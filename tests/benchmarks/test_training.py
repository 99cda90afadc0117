"""Our training loop against transformers' `Trainer`: the same rows, one update each in turn."""

import datasets
import numpy as np
import pytest
import torch
import transformers
from transformers.trainer_pt_utils import get_length_grouped_indices

import harness
from harness import task_loss
from harness.models.attention import fused_attention
from harness.training.loop import Loop

GROUPED_BATCHES = 50
"""`Trainer` sorts by length within this many batches."""
SMALL, SMALL_DEPTH, SMALL_BATCH = "sentence-transformers/all-MiniLM-L6-v2", 2, 32
SMALL_UPDATES = 300
"""So many that most come after the first few dozen, which have met few words and are faster for it."""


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
def recipe(config):
    return config.method("baseline", "mnli")


@pytest.fixture
def compare(benchmark, config, device, figure, tmp_path):
    """Trains both on `rows`, which `Trainer` takes in that order. Gives our examples per second over its."""

    def run(title, name, train, rows, recipe, *, depth=None, padding=False, precision=device.precision):
        backbone, outputs = harness.Checkpoint.find(name, config.max_length), int(train.labels.max()) + 1
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        split = train.take(np.concatenate([rows[: recipe.batch_size], rows]))
        columns = map(list, zip(*split.inputs.texts, strict=True))
        tokens = tokenizer(*columns, padding=padding, truncation=True, max_length=config.max_length)
        model = backbone.load(outputs, depth)
        loop = Loop(
            model,
            lambda batch: task_loss(model(batch), batch.labels),
            recipe,
            split=train,
            rows=rows,
            lengths=backbone.tokenizer.encode(train.inputs).lengths,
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
                name, num_labels=outputs, num_hidden_layers=model.layer_count, use_kernels=False
            ),
            arguments,
            train_dataset=datasets.Dataset.from_dict({**tokens, "labels": split.labels.tolist()}),
            processing_class=tokenizer,
            callbacks=[turns := TakeTurns(loop, device)],
        )
        assert benchmark.pedantic(trainer.train, rounds=1).global_step == loop.steps + 1
        rates = f"{len(rows) / turns.ours:.2f} against {len(rows) / turns.theirs:.2f} examples/s, {loop.steps} updates"
        return figure(f"training {title}", turns.theirs / turns.ours, rates)

    return run


def grouped(lengths, batch_size):
    """The rows as `Trainer` orders them by length."""
    generator = torch.Generator().manual_seed(0)
    return np.array(get_length_grouped_indices(lengths.tolist(), batch_size, GROUPED_BATCHES, generator))


def test_against_padding_to_the_maximum_length(compare, config, data, recipe):
    title, rows = "BERT-base, over Trainer in fp32, padded", np.arange(8 * recipe.batch_size)
    assert compare(title, config.backbone, data.train, rows, recipe, padding="max_length", precision="fp32") >= 2.5


def test_against_length_grouping(compare, config, data, backbone, recipe):
    lengths = backbone.tokenizer.encode(data.train.inputs).lengths[: GROUPED_BATCHES * recipe.batch_size]
    rows = grouped(lengths, recipe.batch_size)
    assert compare("BERT-base, over Trainer with length grouping", config.backbone, data.train, rows, recipe) >= 1.1


def test_a_student_of_two_layers_against_length_grouping(compare, config):
    train = harness.load_task("sst2", config.data_dir, SMALL_UPDATES * SMALL_BATCH).train
    lengths = harness.Checkpoint.find(SMALL, config.max_length).tokenizer.encode(train.inputs).lengths
    title, recipe = (
        "2 layers of MiniLM, over Trainer with length grouping",
        harness.Recipe(batch_size=SMALL_BATCH, epochs=1),
    )
    assert compare(title, SMALL, train, grouped(lengths, SMALL_BATCH), recipe, depth=SMALL_DEPTH) >= 2
