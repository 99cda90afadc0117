"""KD, and the task forms of DistilBERT, TinyBERT and MiniLM."""

import numpy as np
import torch
import transformers
from pytest import approx

from harness import Batch, Checkpoint, Inputs
from methods import distilbert, minilm, tinybert
from methods.kd import Kd

LOGITS, TEACHER_LOGITS, GOLD = torch.tensor([[1.0, 0.0]]), torch.tensor([[3.0, -1.0]]), torch.tensor([0])
STATES, TEACHER_STATES = torch.tensor([[3.0, 4.0], [1.0, 0.0]]), torch.tensor([[4.0, 3.0], [0.0, 2.0]])
TEXTS = Inputs([("the film was not good",), ("awful",)])


def test_kds_loss_has_no_mean_over_classes():
    assert Kd(temperature=5, alpha=0.7).loss(LOGITS, TEACHER_LOGITS, GOLD).item() == approx(0.811879, abs=1e-5)


def test_distilberts_layers_and_losses():
    assert distilbert.copied_layers(6, 12) == [1, 3, 5, 8, 10, 12]
    assert distilbert.cosine_loss(STATES, TEACHER_STATES).item() == approx(0.52, abs=1e-5)
    loss = distilbert.DistilBert(temperature=5).loss(LOGITS, STATES, TEACHER_LOGITS, TEACHER_STATES, GOLD)
    assert loss.item() == approx(5 * 2 * 0.512786 + 2 * 0.313262 + 0.52, abs=1e-4)


def test_tinyberts_soft_cross_entropy_is_a_mean_over_classes_too():
    assert tinybert.prediction_loss(LOGITS, TEACHER_LOGITS, GOLD).item() == approx(0.165624, abs=1e-5)
    assert tinybert.prediction_loss(torch.tensor([[1.0]]), torch.tensor([[9.0]]), torch.tensor([3.0])) == 4


def test_a_walk_has_transformers_states_and_attention(models):
    encoder = Checkpoint.find(models.four).load(2).encoder.eval()
    walk, theirs = (
        encoder.walk(Batch(TEXTS, np.arange(2))),
        transformers.AutoModel.from_pretrained(models.four, attn_implementation="eager"),
    )
    encoded = transformers.AutoTokenizer.from_pretrained(models.four)(TEXTS.texts[0][0], return_tensors="pt")
    output = theirs(**encoded, output_hidden_states=True, output_attentions=True)
    torch.testing.assert_close(torch.stack(walk.states)[:, :7], torch.cat(output.hidden_states))
    scores = tinybert.attention_scores(walk, 3, walk.sees(3))
    assert scores.shape == (7 * 7 + 3 * 3, 2)
    torch.testing.assert_close(scores[:49].T.reshape(1, 2, 7, 7).softmax(-1), output.attentions[3])
    torch.testing.assert_close(minilm.relations(walk)[0][:1].softmax(-1), output.attentions[3])


def test_tinyberts_student_follows_every_kth_layer(models):
    teacher = Checkpoint.find(models.four).load(2).encoder.eval().walk(Batch(TEXTS, np.arange(2)))
    perfect = type(teacher)(teacher.layout, teacher.states[::2], teacher.projections[1::2])
    assert tinybert.layers_loss(perfect, teacher, lambda states: states) == 0
    assert tinybert.layers_loss(perfect, teacher, lambda states: states + 1).item() == approx(3)


def test_minilms_term_leaves_out_padding():
    teacher, student = torch.tensor([[1.0, 0], [0, 2]]), torch.tensor([[0.0, 0], [0, 1]])
    padded = (
        torch.nn.functional.pad(scores, (0, 1, 0, 1), value=value) for scores, value in ((student, 9), (teacher, -4))
    )
    real = torch.tensor([[True, True, False]])
    loss = minilm.relation_loss(*(scores[None, None] for scores in padded), real[:, :, None] & real[:, None])
    assert loss.item() == approx(0.089037, abs=1e-5)
