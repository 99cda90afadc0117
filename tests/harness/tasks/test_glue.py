import datasets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import TASKS, InputError, load_task
from harness.tasks import glue
from harness.tasks.catalog import task_names

RTE = 'index\tsentence1\tsentence2\tlabel\n0\t"An open quote\tn/a\tentailment\n1\t007\tend" \tnot_entailment\n'
RTE_TEXTS = [('"An open quote', "n/a"), ("007", 'end" ')]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("tsv") / "dev.tsv"

    def read(task, text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        split = glue.read_tsv(TASKS[task], file)
        return split.inputs.texts, split.labels.tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        RTE,
        "\ufeff" + RTE,
        RTE.replace("\n", "\r\n"),
        RTE.rstrip("\n"),
        "\n" + RTE.replace("\n", "\n\t\t\t\n\n"),
        RTE.replace("sentence", "Sentence").replace("entailment", "ENTAILMENT "),
    ],
)
def test_files_as_people_save_them_read_alike_and_texts_stay_as_written(read, text):
    assert read("rte", text) == (RTE_TEXTS, [0, 1])


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\t\r\n")), min_size=1, max_size=5))
def test_any_text_without_a_tab_or_line_end_comes_back(read, texts):
    written = "sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)
    assert read("sst2", written) == ([(text,) for text in texts], [1] * len(texts))


def test_each_tasks_layout(read):
    assert read("cola", "gj04\t1\t\tFine.\ngj04\t0\t*\tFine not.") == ([("Fine.",), ("Fine not.",)], [1, 0])
    assert read("mrpc", "\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t7\t8\ta\tb\n") == ([("a", "b")], [1])
    assert read("stsb", "sentence1\tsentence2\tscore\na\tb\t3.800\n") == ([("a", "b")], [3.8])
    mnli = "sentence1_parse\tsentence1\tsentence2\tlabel1\tgold_label\n(x)\ta\tb\tneutral\tcontradiction\n"
    assert read("mnli", mnli) == ([("a", "b")], [2])


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        ("rte", RTE.replace("sentence2", "other"), "no column 'sentence2'"),
        ("rte", RTE.replace("index", "label"), "2 columns 'label'"),
        ("rte", RTE.replace("\t", ";"), "with tabs between them"),
        ("rte", "My export\n" + RTE, "My export"),
        ("rte", RTE + "2\tshort\tentailment\n", "line 4 has 3 tab-separated fields"),
        ("rte", RTE + "2\ta\tb\t\n", "line 4: the label ''"),
        ("rte", RTE + "2\ta\tb\t1\n", "the label '1' is not one of entailment, not_entailment"),
        ("rte", RTE.splitlines()[0], "no rows"),
        ("rte", "", "no column"),
        ("stsb", "sentence1\tsentence2\tscore\na\tb\t3,8\n", "line 2: the score '3,8'"),
        ("stsb", "sentence1\tsentence2\tscore\na\tb\tnan\n", "line 2: the score 'nan'"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(read, task, text, message):
    with pytest.raises(InputError, match=message):
        read(task, text)


def test_another_encoding_is_refused(read):
    with pytest.raises(InputError, match="UTF-8"):
        read("rte", RTE, "utf-16")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Writes one configuration as the Hub lays GLUE out, and points the loader at it."""
    root = tmp_path / "glue"
    monkeypatch.setattr(glue, "HUB_NAME", str(root))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def write(name, splits, columns, label):
        features = datasets.Features({column: datasets.Value("string") for column in columns} | {"label": label})
        card = f"---\nconfigs:\n- config_name: {name}\n  data_files:\n"
        (root / name).mkdir(parents=True)
        for split, labels in splits.items():
            rows = {column: [f"{split} {column} {i}" for i in range(len(labels))] for column in columns}
            file = root / name / f"{split}-00000-of-00001.parquet"
            datasets.Dataset.from_dict(rows | {"label": labels}, features).to_parquet(file)
            card += f"  - split: {split}\n    path: {name}/{split}-*\n"
        (root / "README.md").write_text(card + "---\n")

    return write


def test_the_hubs_labels_are_mapped_by_name(hub):
    splits = {"train": [0, 1, 2, 0], "validation_matched": [0, 2], "validation_mismatched": [1], "test_matched": [-1]}
    hub(
        "mnli", splits, ["premise", "hypothesis"], datasets.ClassLabel(names=["CONTRADICTION", "entailment", "neutral"])
    )
    scored = load_task("mnli").scored
    assert {split: rows.labels.tolist() for split, rows in scored.items()} == {"matched": [2, 1], "mismatched": [0]}
    assert scored["mismatched"].inputs.texts == [
        ("validation_mismatched premise 0", "validation_mismatched hypothesis 0")
    ]


@pytest.mark.parametrize("place", range(3))
def test_neither_the_holdout_nor_the_sample_takes_a_class_away(tmp_path, place):
    (tmp_path / "SST-2").mkdir()
    for split in ("train", "dev"):
        rows = "".join(f"film {row}\t{int(row == place)}\n" for row in range(3))
        (tmp_path / "SST-2" / f"{split}.tsv").write_text("sentence\tlabel\n" + rows)
    assert set(load_task("sst2", tmp_path, max_train=2).train.labels) == {0, 1}
    with pytest.raises(InputError, match="2 classes"):
        load_task("sst2", tmp_path, max_train=1)


def test_the_hubs_regression_task(hub):
    hub("stsb", {"train": [1.0, 2.5], "validation": [3.8]}, ["sentence1", "sentence2"], datasets.Value("float32"))
    assert load_task("stsb").scored["dev"].labels.tolist() == pytest.approx([3.8])


def test_an_unlabelled_hub_row_is_refused(hub):
    hub(
        "sst2", {"train": [0, 1], "validation": [-1]}, ["sentence"], datasets.ClassLabel(names=["negative", "positive"])
    )
    with pytest.raises(InputError, match="row 0: the label '-1'"):
        load_task("sst2")


def test_a_hub_out_of_reach_points_to_the_tsv_folders():
    with pytest.raises(InputError, match=r"nyu-mll/glue.*--data-dir"):
        load_task("rte")


def test_task_names_in_any_spelling():
    assert task_names(["SST-2", "STS_B", "sst2", "CoLA"]) == ["sst2", "stsb", "cola"]
    assert task_names(["glue"]) == ["mnli", "mrpc", "qnli", "qqp", "rte", "sst2"]


def test_samples_are_fixed_nested_and_apart_from_the_holdout():
    whole, small, large = load_task("demo"), load_task("demo", max_train=5, max_eval=3), load_task("demo", max_train=50)
    assert small.train.ids.tolist() == [405, 731, 1132, 1190, 1754]
    assert set(small.train.ids) < set(large.train.ids) < set(whole.train.ids)
    assert small.holdout.fingerprint == whole.holdout.fingerprint
    assert (len(whole.train), len(whole.holdout), len(small.scored["dev"])) == (1800, 200, 3)
    texts = [text for split in (whole.train, whole.holdout, whole.scored["dev"]) for text in split.inputs.texts]
    assert len(set(texts)) == len(texts)


@pytest.mark.glue
@pytest.mark.parametrize(
    ("task", "split", "counts"),
    [
        ("mnli", "matched", {"entailment": 3479, "neutral": 3123, "contradiction": 3213}),
        ("mnli", "mismatched", {"entailment": 3463, "neutral": 3129, "contradiction": 3240}),
        ("mrpc", "dev", {"not_equivalent": 129, "equivalent": 279}),
        ("qnli", "dev", {"entailment": 2702, "not_entailment": 2761}),
        ("qqp", "dev", {"not_duplicate": 25545, "duplicate": 14885}),
        ("rte", "dev", {"entailment": 146, "not_entailment": 131}),
        ("sst2", "dev", {"negative": 428, "positive": 444}),
        ("cola", "dev", {"unacceptable": 322, "acceptable": 721}),
    ],
)
def test_real_dev_sets_are_read_whole(glue_dir, task, split, counts):
    labels = load_task(task, glue_dir).scored[split].labels
    assert {name: (labels == index).sum() for index, name in enumerate(TASKS[task].labels)} == counts


@pytest.mark.glue
def test_real_sts_b_is_read_whole(glue_dir):
    labels = load_task("stsb", glue_dir).scored["dev"].labels
    assert (len(labels), labels.min(), labels.max()) == (1500, 0, 5)
