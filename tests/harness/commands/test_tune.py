from dataclasses import replace

import numpy as np
import pytest

import harness
from harness import Span
from harness.commands import tune
from harness.sweep import plan
from harness.sweep.graph import Node


@pytest.fixture
def small(configure, tmp_path):
    return lambda **more: configure(
        **{"methods": ["deebert"], "speedups": [2], "max_train": 48, "cache_dir": tmp_path / "store"} | more
    )


def test_every_methods_search_space_holds_only_its_own_valid_options():
    for kind in harness.registered_methods().values():
        for option, among in kind().search_space().items():
            for value in (among.low, among.high) if isinstance(among, Span) else among:
                assert getattr(kind.parse({option: value}, "option"), option) == value


def test_the_file_runs_with_the_best_options_and_the_table_states_the_budget(configure, bench, trained, tmp_path):
    flags = ["--methods", "bert-nl,deebert", "--speedups", "2", "--max-train", "48", "--cache-dir", "store"]
    done = bench("tune", "--config", configure.file, *flags, "--trials", "3")
    assert (done.exit_code, trained.count("bert-nl (6 layers)"), trained.count("deebert")) == (0, 3, 3)
    stored = set((tmp_path / "store").glob("*/*/model.safetensors"))
    done = bench("run", "--config", "tuned.toml", "--out", "run")
    assert "with a budget of 3 trials" in " ".join(done.stdout.split())
    assert "0 jobs to train" in done.stderr
    assert stored == set((tmp_path / "store").glob("*/*/model.safetensors"))


def test_the_best_trial_is_written_and_the_losers_models_are_not_kept(small, tmp_path):
    found = harness.tune(config := small(methods=["baseline"]), 5, tmp_path / "tuned.toml")
    [search] = found.searches
    assert (search.options[0], search.scores[search.best]) == ({}, max(search.scores))
    options = harness.load_config(tmp_path / "tuned.toml").method("baseline", "demo").model_dump()
    assert options == config.method("baseline", "demo").model_dump() | search.options[search.best]
    records = len(set(np.maximum.accumulate(search.scores)))
    assert len(list(config.store_folder.glob("*/*/*.safetensors"))) == records < 5


def test_a_stopped_search_goes_on_to_the_same_end(small, monkeypatch, tmp_path):
    settings = {"methods": ["baseline"], "max_train": 16}
    whole = harness.tune(small(**settings, cache_dir=tmp_path / "other"), 8, tmp_path / "whole.toml")
    calls, train = [], Node.train

    def stopping(node, store):
        calls.append(node.key)
        if len(calls) == 7:
            raise KeyboardInterrupt
        train(node, store)

    monkeypatch.setattr(Node, "train", stopping)
    with pytest.raises(KeyboardInterrupt):
        harness.tune(small(**settings), 8, tmp_path / "tuned.toml")
    assert harness.tune(small(**settings), 8, tmp_path / "tuned.toml").searches == whole.searches
    assert len(calls) == 9


def test_the_scored_rows_have_no_part(small, monkeypatch, tmp_path):
    def without_scored(*arguments, **more):
        data = harness.load_task(*arguments, **more)
        return replace(data, scored={"dev": replace(data.scored["dev"], inputs=None, labels=None)})

    monkeypatch.setattr(plan, "load_task", without_scored)
    assert all(None not in search.scores for search in harness.tune(small(), 2, tmp_path / "tuned.toml").searches)


def test_a_trial_that_fails_uses_its_share_and_one_that_declines_is_not_tuned(small, register, tmp_path):
    @register
    class Fragile(harness.registered_methods()["bert-nl"]):
        name = "fragile"

        def train(self, context):
            raise FloatingPointError("diverged")

    found = harness.tune(small(methods=["fragile", "bert-small"], speedups=[3]), 2, tmp_path / "tuned.toml")
    assert [(search.method, search.scores) for search in found.failed] == [("fragile", [None, None])]
    assert found.config.tuning == {"demo": {"baseline": 2}}


def test_a_missed_target_is_judged_at_the_target():
    curve = {"score": [90, 80, 60], "speedup_flops": [1, 1.6, 8 / 3]}
    assert [tune.score_at(curve, "flops", target) for target in (2, 4)] == pytest.approx([70, 40])


def test_a_file_of_the_users_is_not_replaced(small, trained, tmp_path):
    (file := tmp_path / "bench.toml").write_text("seeds = [1]")
    with pytest.raises(harness.InputError, match="accelbench did not write it"):
        harness.tune(small(), 2, file)
    assert (file.read_text(), trained) == ("seeds = [1]", [])


def test_overriding_a_tuned_method_ends_its_claim_and_no_tuning_is_lost(small, tmp_path):
    harness.tune(small(), 1, file := tmp_path / "tuned.toml")
    assert harness.load_config(file, seeds=[1]).tuning == {"demo": {"baseline": 1, "deebert": 1}}
    assert harness.load_config(file, options={"deebert": {"epochs": 9}}).tuning == {"demo": {"baseline": 1}}
    assert harness.load_config(file, training={"epochs": 9}).tuning == {}
    with pytest.raises(harness.InputError, match="has deebert tuned on demo"):
        harness.tune(small(methods=["baseline"]), 1, file)


def test_beside_another_backbone_only_knobs_on_the_given_baseline_are_left_out(configure, fine_tuned, models, tmp_path):
    baseline, file = fine_tuned(["negative", "positive"]), tmp_path / "tuned.toml"
    sizes = {"max_train": 16, "speedups": [3]}
    config = configure(baseline=baseline, backbone=models.small, methods=["deebert", "pabee", "cascadebert"], **sizes)
    [search] = harness.tune(config, 1, file).searches
    assert (search.method, search.best) == ("pabee", 0)
    again = harness.load_config(file)
    assert (again.baseline, again.backbone, again.tuning) == (baseline, models.small, {"demo": {"pabee": 1}})
