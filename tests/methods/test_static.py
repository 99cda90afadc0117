import pytest

import harness
from methods.bert_nl import BertNL
from methods.bert_small import BertSmall


@pytest.mark.parametrize(("target", "depth"), [(2, 6), (3, 4), (1.5, 8), (2.5, 5), (1.01, 11), (100, 1)])
def test_the_nearest_depth_is_taken(sweep, target, depth):
    assert BertNL().for_target(sweep.entry("baseline").experiment.setup, target).depth == depth


def test_bert_nl_starts_from_the_backbones_first_layers(sweep, same_weights):
    cut = sweep.entry("baseline").experiment.setup.backbone.load(2, depth=4)
    assert same_weights(cut.encoder.layers, sweep.pretrained().encoder.layers[:4])
    assert [len(sweep.predictor("bert-nl", target).stages[0].encoder.layers) for target in (2, 3)] == [6, 4]


def test_bert_small_declines_a_depth_without_a_checkpoint(sweep):
    two, three = (row for row in sweep.results.rows if row.method == "bert-small")
    assert (two.status, three.status, three.score) == ("ok", "declined", None)
    assert "4-layer" in three.reason
    assert sweep.predictor("bert-small").stages[0].encoder.model.config.model_type == "distilbert"


def test_bert_small_refuses_a_checkpoint_of_another_depth(sweep, models):
    with pytest.raises(harness.InputError, match="List it under 4"):
        BertSmall(checkpoints={6: models.four}).for_target(sweep.entry("baseline").experiment.setup, 2)
