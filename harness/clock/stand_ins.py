"""Random texts and models, for timings that need no data and no download."""

import numpy as np
import tokenizers

from harness.models.encoder import Encoder
from harness.models.heads import Head, new_linear
from harness.models.predictor import Classifier
from harness.models.tokens import Tokenizer
from harness.tasks.task import Inputs

CLASSES, MAX_LENGTH = 3, 128
MEAN_LENGTH, LENGTH_DEVIATION = 39, 19
"""In tokens, about those of MNLI's dev pairs."""


def random_texts(count: int, vocabulary: int) -> tuple[Inputs, Tokenizer]:
    """Words of one token each, in texts whose lengths follow a gamma distribution."""
    draw = np.random.default_rng(0)
    scale = LENGTH_DEVIATION**2 / MEAN_LENGTH
    lengths = draw.gamma(MEAN_LENGTH / scale, scale, count).round().clip(5, MAX_LENGTH).astype(int)
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(word): word for word in range(vocabulary)}, "0"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    texts = [(" ".join(map(str, draw.integers(1, vocabulary, int(length)))),) for length in lengths]
    return Inputs(list(texts)), Tokenizer(backend.to_str(), MAX_LENGTH)


def random_head(width: int) -> Head:
    return Head(new_linear(width, width), CLASSES)


def random_classifier(tokenizer: Tokenizer, **sizes: int) -> Classifier:
    """`sizes` are `BertConfig`'s, whose defaults are BERT-base's."""
    from transformers import BertConfig, BertModel

    encoder = Encoder(BertModel(BertConfig(**sizes)), tokenizer)
    return Classifier(encoder, random_head(encoder.shape.width))
