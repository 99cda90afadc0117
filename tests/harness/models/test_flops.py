import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from harness.models.flops import Shape


def test_a_small_model_as_elues_counter_counts_it():
    shape, n = Shape(depth=2, width=8, feed_forward=32, heads=2), np.array(4)
    assert (shape.embedding_flops(n), shape.layer_flops(n), shape.head_flops(2)) == (2 * 64, 2 * 3520, 2 * 80)
    assert shape.classifier_flops(n, 2) == 2 * 7184


def test_bert_base_at_128_tokens():
    shape, n = Shape(depth=12, width=768, feed_forward=3072, heads=12), np.array(128)
    assert shape.layer_flops(n) == 2 * 931_921_920
    assert shape.classifier_flops(n, 2) == 22_367_702_016


def test_the_products_are_those_that_torch_counts(models):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(models.base, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 9, dtype=torch.long))
    norms_and_softmax = 2 * (2 * 9 * 32 + 12 * (2 * 2 * 9**2 + 4 * 9 * 32))
    counted = Shape(depth=12, width=32, feed_forward=64, heads=2).classifier_flops(np.array(9), 2)
    assert counter.get_total_flops() == counted - norms_and_softmax


def test_an_early_exit_pays_for_every_head_and_a_cascade_for_every_model(sweep):
    shape, small = (
        Shape(depth=12, width=32, feed_forward=64, heads=2),
        Shape(depth=2, width=16, feed_forward=32, heads=2),
    )
    exits, cascade = sweep.evaluation("deebert").trace(), sweep.evaluation("cascadebert").trace()
    whole = shape.classifier_flops(exits.lengths, 2)
    assert (sweep.evaluation("baseline").trace().flops == whole).all()
    assert (exits.flops[-1] == whole + 11 * shape.head_flops(2)).all()
    assert (cascade.flops[-1] == whole + small.classifier_flops(exits.lengths, 2)).all()
