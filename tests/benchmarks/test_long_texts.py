"""The peak memory of whole commands on texts of 512 tokens, against as many tokens in texts of 50."""

import random
import sys
from pathlib import Path

import pytest

WORDS = ["the", "film", "was", "very", "not", "good", "bad", "slow", "story", "and", "but", "it"]
"""Of one token each."""
LONG, SHORT = 512, 50
TOKENS = 40 * LONG
"""In all. They fill an update and a batch at either length."""
BENCH = Path(sys.executable).with_name("bench")


def save_texts(file, length):
    draw = random.Random(0)
    texts = (" ".join(draw.choices(WORDS, k=length - 2)) for _ in range(TOKENS // length))
    file.write_text("text,label\n" + "".join(f"{text},{'ab'[row % 2]}\n" for row, text in enumerate(texts)))


@pytest.mark.parametrize(
    ("backbone", "methods"),
    [("sentence-transformers/all-MiniLM-L6-v2", "table1"), ("google-bert/bert-base-uncased", "baseline")],
)
def test_long_texts_take_at_most_half_as_much_again(benchmark, figure, peak_gb, tmp_path, backbone, methods):
    def peaks(length):
        texts, run, model, settings = (tmp_path / f"{length}{end}" for end in (".csv", "-run", "-model", ".toml"))
        save_texts(texts, length)
        settings.write_text(f'preset = "laptop"\nbackbone = "{backbone}"\ntiming_seconds = 0\ncache_dir = "store"\n')
        running = peak_gb(BENCH, "run", "--config", settings, "--methods", methods, "--train", texts, "--out", run)
        peak_gb(BENCH, "export", run, model, "--method", "baseline")
        return {"run": running, "predict": peak_gb(BENCH, "predict", model, texts)}

    long, short = benchmark.pedantic(lambda: (peaks(LONG), peaks(SHORT)), rounds=1)
    ratios = [
        figure(f"{backbone}, {name}", long[name] / short[name], f"{long[name]:.2f} GB over {short[name]:.2f} GB")
        for name in long
    ]
    assert max(ratios) <= 1.5
