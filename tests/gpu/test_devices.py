"""`auto` is a device that runs the model, and a wrong one is refused before any work."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import harness
from harness import Checkpoint, Device, InputError, Predictor
from harness.models.storage import load_predictor, save_predictor


@pytest.mark.gpu
def test_an_int8_export_runs_on_the_cpu_of_a_machine_with_a_gpu(cpu_run, bench):
    harness.export(cpu_run, "model", "int8")
    Path("texts.csv").write_text("text,label\nthe film was great,positive\nthe film was awful,negative\n")
    columns = ["--text", "text"]
    assert bench("predict", "model", "texts.csv", *columns).stdout.count("\n") == 3
    for words in (["predict", "model", "texts.csv"], ["eval", "model", "--eval", "texts.csv"]):
        refused = bench(*words, *columns, "--device", "cuda")
        assert (refused.exit_code, refused.stdout) == (2, "")
        assert "Models in int8 (Dynamic int8) run on a CPU, not on cuda" in refused.stderr


@pytest.mark.gpu
def test_a_run_is_timed_where_all_its_chosen_models_run(cpu_run, bench, tmp_path):
    def device(**settings):
        timings = harness.time_run(cpu_run, out=tmp_path / "timed", batch_sizes=[], memory=False, **settings)
        assert timings.failed == []
        return timings.settings["device"]

    assert (device(), device(methods=["deebert"])) == ("cpu", "cuda:0")
    refused = bench("time", cpu_run, "--device", "cuda")
    assert (refused.exit_code, "int8" in refused.stderr) == (2, True)


def test_the_onnx_runtime_takes_the_cpu_unless_told_otherwise(pretend_gpu, configure):
    assert configure(runtime="onnx", device="auto").device == "cpu"
    with pytest.raises(InputError, match="runs on a CPU, not on cuda"):
        configure(runtime="onnx", device="cuda")


@pytest.mark.parametrize(
    ("card", "built", "build"),
    [
        ((7, 0), "sm_75 sm_80 sm_120", "cu126"),
        ((6, 1), "sm_75 compute_75", "cu126"),
        ((12, 0), "sm_70 sm_90", "cu130"),
        ((10, 3), "sm_100a", "cu130"),
        ((8, 9), "sm_75 sm_86", None),
        ((12, 0), "sm_90 compute_90", None),
        ((9, 0), "sm_90a", None),
        ((6, 1), "sm_50 sm_60 sm_70", None),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_refused_with_the_build_to_install(pretend_gpu, card, built, build):
    pretend_gpu.capabilities, pretend_gpu.architectures = [card], built.split()
    if build is None:
        assert Device.choose("cuda").where == torch.device("cuda", 0)
    else:
        with pytest.raises(InputError, match=f"no kernels for cuda:0.*pip install.*/{build}$"):
            Device.choose("cuda")


def test_a_run_on_such_a_card_trains_nothing(pretend_gpu, bench, configure, trained):
    pretend_gpu.capabilities = [(7, 0)]
    result = bench("run", "--config", configure.file, "--device", "cuda")
    assert (result.exit_code, trained) == (2, [])


def test_auto_passes_over_such_a_card(pretend_gpu, caplog):
    pretend_gpu.capabilities = [(6, 1), (7, 5)]
    assert Device.choose() == Device(torch.device("cuda", 1), "fp32")
    pretend_gpu.capabilities = [(7, 0)]
    assert Device.choose().where.type == "cpu"
    assert "cu126" in caplog.text


def test_the_clock_waits_for_the_device(pretend_gpu):
    Device.choose(precision="fp16").clock()
    assert pretend_gpu.counts["waits"] == 1


@pytest.mark.parametrize(
    "setting",
    [{}, {"output_attentions": True}]
    + [{name: "kernels-community/flash-attn2"} for name in ("attn_implementation", "_attn_implementation")],
)
def test_no_model_takes_kernels_from_the_hub(fine_tuned, pretend_gpu, tmp_path, setting):
    def edit(file, configuration):
        values = json.loads(file.read_text())
        configuration(values).update(setting)
        file.write_text(json.dumps(values))

    folder = Path(shutil.copytree(fine_tuned(["a", "b"]), tmp_path / "given"))
    edit(folder / "config.json", lambda values: values)
    found = Checkpoint.find(str(folder), fine_tuned=True)
    save_predictor(Predictor([found.load(2)]), tmp_path)
    edit(tmp_path / "predictor.json", lambda values: values["encoders"][0]["config"])
    for model in (found.load(2), found.load_fine_tuned(), load_predictor(tmp_path).stages[0]):
        inner = model.to("cuda").train().encoder.model
        assert (inner.use_kernels, inner.config._attn_implementation) == (False, "sdpa")
