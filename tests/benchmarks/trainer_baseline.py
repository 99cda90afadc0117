"""Fine-tunes the baseline's rows with transformers' plain `Trainer`, as a check on the harness's training loop.

Usage: python tests/benchmarks/trainer_baseline.py TASK [BENCH_TOML]
"""

import math
import sys
import tempfile

import datasets
import transformers

import harness
from reports import metrics


def main(task, file=None):
    config = harness.load_config(file, tasks=[task])
    [task], [seed, *_] = config.tasks, config.seeds
    data = harness.load_task(task, config.data_dir, config.train_rows(task), config.max_eval)
    recipe, tokenizer = config.method("baseline", task), transformers.AutoTokenizer.from_pretrained(config.backbone)

    def encoded(split):
        columns = map(list, zip(*split.inputs.texts, strict=True))
        tokens = tokenizer(*columns, truncation=True, max_length=config.max_length)
        return datasets.Dataset.from_dict({**tokens, "labels": split.labels.tolist()})

    def score(output):
        return {
            "score": metrics.score(data.task.metric, output.label_ids, data.task.kind.predictions(output.predictions))
        }

    transformers.set_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        config.backbone, num_labels=data.task.outputs, use_kernels=False
    )
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            learning_rate=recipe.learning_rate,
            per_device_train_batch_size=recipe.batch_size,
            num_train_epochs=recipe.epochs,
            warmup_steps=math.ceil(recipe.warmup * recipe.epochs * math.ceil(len(data.train) / recipe.batch_size)),
            weight_decay=recipe.weight_decay,
            seed=seed,
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            report_to=[],
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=encoded(data.train), processing_class=tokenizer, compute_metrics=score
        )
        trainer.train()
        for name, split in data.scored.items():
            print(f"{name}: {trainer.evaluate(encoded(split))['eval_score']:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
