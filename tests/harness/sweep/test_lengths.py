"""How many tokens are read where `--max-length` is not given."""

from pathlib import Path

import pytest
import transformers

import harness
from harness import InputError
from harness.commands.verify.stand_ins import save_stand_in
from harness.tasks import demo

WORDS = [word for verdicts in demo.VERDICTS for word in verdicts]


@pytest.fixture(scope="module")
def reads(tmp_path_factory):
    """Models by the most tokens that they read."""
    root = tmp_path_factory.mktemp("reads")
    sizes = {"num_hidden_layers": 2, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    configs = {limit: transformers.BertConfig(max_position_embeddings=limit, **sizes) for limit in (64, 256, 512, 8192)}
    return {limit: save_stand_in(root / f"reads-{limit}", config, WORDS) for limit, config in configs.items()}


@pytest.fixture
def texts(tmp_path):
    """A file of texts of so many tokens, with [CLS] and [SEP]."""

    def save(lengths, name="train"):
        first = len(list(tmp_path.glob("*.csv")))
        words = ([WORDS[first], WORDS[row % len(WORDS)], *[WORDS[0]] * (n - 4)] for row, n in enumerate(lengths))
        lines = [f"{' '.join(text)},{'ab'[row % 2]}\n" for row, text in enumerate(words)]
        (tmp_path / f"{name}.csv").write_text("text,label\n" + "".join(lines))
        return tmp_path / f"{name}.csv"

    return save


@pytest.fixture
def own(configure, reads, texts):
    def make(train, scored=(20,) * 4, limit=512, **settings):
        files = {"train": texts(train), "eval": texts(scored, "eval")}
        return configure(**{"backbone": reads[limit], "methods": ["baseline"], "speedups": [2]} | files | settings)

    return make


def lengths(config):
    return [experiment.setup.baseline.tokenizer.max_length for experiment in harness.plan(config).entries]


def keys(config):
    return [node.key for node in harness.plan(config).nodes()]


@pytest.mark.parametrize(
    ("train", "limit", "expected"),
    [
        ([128] * 10, 512, 128),
        ([129] * 10, 512, 512),
        ([600] * 10, 512, 512),
        ([20] * 10, 64, 64),
        ([200] * 10, 8192, 8192),
        ([3000] * 10, 8192, 8192),
        ([20] * 9 + [1000], 8192, 8192),
        ([20] * 9 + [8000], 8192, 1024),
        ([400] * 9 + [8000], 8192, 2048),
    ],
)
def test_the_length_covers_the_training_texts_but_for_outliers(own, train, limit, expected):
    assert lengths(own(train, limit=limit)) == [expected]


def test_a_given_length_rules(own):
    assert lengths(own([20] * 9 + [8000], limit=8192, max_length=8192)) == [8192]
    assert lengths(own([300] * 10, max_length=32)) == [32]


@pytest.mark.parametrize(("train", "length"), [(128, 128), (300, 512)])
def test_the_keys_are_those_of_that_length_whatever_is_scored(own, train, length):
    given = keys(config := own([train] * 10, max_length=length))
    assert keys(config.model_copy(update={"max_length": None})) == given
    Path(config.data["train"].eval).write_text(f"text,label\n{' '.join(WORDS * 30)},a\n{WORDS[0]},b\n")
    assert keys(config.model_copy(update={"max_length": None})) == given


def test_each_task_has_its_own(configure, reads, texts):
    data = {name: {"train": texts([length] * 20, name)} for name, length in (("short", 20), ("long", 200))}
    config = configure(backbone=reads[512], methods=["baseline"], data=data, tasks=["demo", "long", "short"])
    assert lengths(config) == [128, 512, 128]


def test_a_given_baseline_sets_it_for_all_that_can_read_as_much(own, fine_tuned, reads):
    baseline = fine_tuned(["a", "b"], max_length=300)
    for limit, expected in ((512, 300), (256, 256)):
        [experiment] = harness.plan(own([400] * 10, limit=limit, baseline=baseline)).entries
        models = experiment.setup.baseline, experiment.setup.backbone
        assert [model.tokenizer.max_length for model in models] == [300, expected]


def test_each_model_reads_up_to_its_own_limit_and_the_tables_say_so(own, reads, tmp_path, caplog):
    options = {"kd": {"model": reads[256]}}
    config = own([300] * 10, [20, 300, 300, 600], methods=["kd"], options=options, timing=True, eval_batch_size=4)
    harness.run(config)
    table = harness.report([config.run_folder])
    assert (
        "1 dev rows were cut at 512 tokens; .../reads-256 reads at most 256 tokens, which cut 9 train and 3 dev"
        in table
    )
    assert "in batches of 1 on average" in table
    assert "reads-256: 9 of 9 train, 3 of 4 dev rows are cut at 256 tokens" in caplog.text
    harness.run(config)

    for method, length in (("baseline", 512), ("kd", 256)):
        assert harness.export(config.run_folder, tmp_path / method, method).max_length == length
        answers = harness.load_model(tmp_path / method).predict(" ".join([WORDS[0]] * n) for n in (length - 2, length))
        assert [answer.cut for answer in answers] == [False, True]


@pytest.mark.parametrize("train", [128, 300])
def test_a_run_at_128_goes_on_only_where_that_is_todays_length(own, train, tmp_path, monkeypatch, trained):
    monkeypatch.chdir(tmp_path)
    given = own([train] * 10, max_length=128, out=None)
    harness.run(given)
    default = given.model_copy(update={"max_length": None})
    assert default.run_folder != given.run_folder
    released = given.run_folder.rename("runs/train-smoke-0a1b2c")  # the first release recorded its default as given
    assert given.run_folder == released
    assert (default.run_folder == released) == (train == 128)

    assert harness.export(released, "model", "baseline").max_length == 128
    resumed = default.model_copy(update={"out": released})
    if train == 128:
        harness.run(resumed)
    else:
        with pytest.raises(InputError, match=r"max_length = 128, not 512\. To go on with it, give --max-length 128"):
            harness.run(resumed)
    assert trained == ["baseline"]


@pytest.mark.parametrize(("scored", "given", "expected"), [(20, None, 512), (20, 128, 128), (200, None, 128)])
def test_an_export_reads_all_it_can_unless_its_run_chose_or_cut(own, tmp_path, scored, given, expected):
    config = own([20] * 10, [scored] * 4, methods=["baseline", "pabee"], max_length=given)
    harness.run(config)
    for method in ("baseline", "pabee"):
        assert harness.export(config.run_folder, tmp_path / method, method).max_length == expected
        [answer] = harness.load_model(tmp_path / method).predict([" ".join([WORDS[0]] * 400)])
        assert answer.cut == (expected == 128)
