"""Each family on its real weights and tokenizer, against transformers. The models are downloaded."""

import numpy as np
import pytest
import torch
import transformers

from harness import Checkpoint, Device, Inputs, Predictor
from harness.runtime.runner import Runner

PAIRS = [
    ("My card was charged twice, in Zürich!", "Please refund €20 <pad> today."),
    ("ok", "thanks"),
    ("The app crashes when I open it. " * 9, "It began after the update. " * 4),
]


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "albert/albert-base-v2",
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
@torch.no_grad()
def test_both_runtimes_give_transformers_logits(name):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    checkpoint = Checkpoint.find(name, 48)
    ours = checkpoint.load(2).eval()
    for part, path in zip((ours.head.pooler, ours.head.linear), ours.encoder.family.head, strict=True):
        part.load_state_dict(theirs.get_submodule(path).state_dict())
    tokenizer, columns = transformers.AutoTokenizer.from_pretrained(name), map(list, zip(*PAIRS, strict=True))
    fed = {"return_token_type_ids": ours.encoder.family.token_types, "return_tensors": "pt"}
    expected = theirs(**tokenizer(*columns, padding=True, truncation=True, max_length=48, **fed)).logits
    assert expected.std(0).min() > 1e-3
    for runtime in ("packed", "reference"):
        logits = Runner(Predictor([ours]), Device(torch.device("cpu")), runtime).run(Inputs(PAIRS), 3).logits
        np.testing.assert_allclose(logits, expected, atol=2e-5, rtol=0, err_msg=runtime)
