"""Our runtimes against transformers and ONNX Runtime: one model, one process, the same MNLI pairs, in turns."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from onnx import TensorProto, helper
from onnxruntime.transformers import optimizer

from harness import Inputs, Predictor
from harness.clock.interleave import Arm, Interleaving
from harness.clock.memory import peak_resident
from harness.runtime.linear import Linear
from harness.runtime.onnx_graph import Graph
from harness.runtime.runner import Runner

NAMES = ["input_ids", "attention_mask", "token_type_ids"]
ROUNDS = 3
MATRIX = 8192 if torch.cuda.is_available() else 2048
PEER_SIZES = [32, 64, 128] if torch.cuda.is_available() else [8, 16, 32]


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next arm
    return onnxruntime.InferenceSession(model, options)


def whole_model_session(model, folder):
    """The usual export, with the fused attention of ONNX Runtime's own optimiser for BERT."""
    example = torch.tensor([[1, 1, 1], [1, 1, 0]])
    axes, file = {name: {0: "batch", 1: "tokens"} for name in NAMES}, str(folder / "whole.onnx")
    model.set_attn_implementation("eager")  # the pattern that the optimiser knows
    torch.onnx.export(model, (example,) * 3, file, input_names=NAMES, dynamic_axes=axes, opset_version=17, dynamo=False)
    model.set_attn_implementation("sdpa")
    optimised = optimizer.optimize_model(file, "bert", model.config.num_attention_heads, model.config.hidden_size)
    assert optimised.get_fused_operator_statistics()["Attention"] == model.config.num_hidden_layers
    optimised.save_model_to_file(file)
    return session(file)


@pytest.fixture(scope="module")
def models(config, device, data, backbone, tmp_path_factory):
    """Every runtime and peer, as a function from rows to logits. Tokenising is done beforehand for all."""
    inputs, ours = data.scored["matched"].inputs, backbone.load(3).eval()
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
        config.backbone, num_labels=3, use_kernels=False
    ).eval()
    theirs.classifier.load_state_dict(ours.head.linear.state_dict())
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.backbone)
    columns = map(list, zip(*inputs.texts, strict=True))
    encoded = tokenizer(*columns, padding=True, truncation=True, max_length=config.max_length, return_tensors="np")
    lengths = encoded["attention_mask"].sum(1)

    def padded(rows):
        return {name: encoded[name][rows, : lengths[rows].max()] for name in NAMES}

    @torch.inference_mode()
    def plain(rows):
        tensors = {name: torch.from_numpy(array).to(device.where) for name, array in padded(rows).items()}
        return theirs(**tensors).logits.float().cpu().numpy()

    with_onnx = (device.where.type, device.precision) == ("cpu", "fp32")
    runners = {name: Runner(Predictor([ours]), device, name) for name in ["packed", *["onnx"] * with_onnx]}
    peers = {"transformers": plain}
    if with_onnx:
        whole = whole_model_session(theirs, tmp_path_factory.mktemp("onnx"))
        peers["ONNX Runtime"] = lambda rows: whole.run(None, padded(rows))[0]
    theirs.to(device.where, device.dtype)
    return SimpleNamespace(inputs=inputs, lengths=lengths, shape=backbone.shape, runners=runners, peers=peers)


@pytest.fixture
def compare(benchmark, device, models, figure):
    """Times our runtimes at one batch size and each peer at each of its own. Gives our best ratio over each peer."""

    def run(title, rows, size, peer_sizes, rounds, extra=()):
        def answer(runner, batch):
            return runner.run_batch(models.inputs, batch, None).logits

        arms = {
            (name, size): Arm(partial(answer, runner), runner.batches(models.inputs, rows, size))
            for name, runner in models.runners.items()
        }
        for peer in peer_sizes.keys() & models.peers.keys():
            arms |= {(peer, n): Arm(models.peers[peer], np.split(rows, len(rows) // n)) for n in peer_sizes[peer]}
        interleaving = Interleaving([*arms.values(), *extra], device, title)
        interleaving.run_round(warm_up=True)
        benchmark.pedantic(interleaving.run_round, rounds=rounds)
        logits = {}
        for (name, n), arm in sorted(arms.items()):
            assert arm.error is None
            figure(f"{title}: {name} at {n}, ms per example", 1000 * arm.seconds_per_example)
            logits[name, n] = np.concatenate(arm.answers)[np.concatenate(arm.batches).argsort()]
        for values in logits.values():
            np.testing.assert_allclose(values, logits["packed", size], atol=1e-4 if device.precision == "fp32" else 0.1)
        best = {}
        for peer in sorted(peer_sizes.keys() & models.peers.keys()):
            rival = min((arms[peer, n] for n in peer_sizes[peer]), key=lambda arm: arm.seconds_per_example)
            for name in models.runners:
                ratio = interleaving.speedup(arms[name, size], over=rival)
                figure(f"{title}: {name} over {peer}", ratio.value, f"[{ratio.low:.2f}, {ratio.high:.2f}]")
                best[peer] = max(best.get(peer, 0), ratio.value)
        return best, {name: arms[name, size] for name in models.runners}

    return run


def test_batch_1(compare):
    best, _ = compare("batch 1", np.arange(64), 1, {"transformers": [1], "ONNX Runtime": [1]}, 2 * ROUNDS)
    assert best["transformers"] >= 1.4
    assert best.get("ONNX Runtime", 1) >= 1


def test_batches_in_file_order(compare):
    best, _ = compare("file order", np.arange(128), 32, {"transformers": [32]}, ROUNDS)
    assert best["transformers"] >= 1.8


def matrix_products(device):
    """A large product by each library, with its weights pre-packed where it can have that."""
    layer, values = torch.nn.Linear(MATRIX, MATRIX), torch.randn(MATRIX, MATRIX).to(device.where, device.dtype)
    prepacked, weight = Linear(device, layer), layer.weight.detach().to(device.where, device.dtype)
    products = [lambda _: (values @ weight)[0, 0].item(), lambda _: prepacked(values)[0, 0].item()]
    if (device.where.type, device.precision) == ("cpu", "fp32"):
        graph = Graph()
        for side, name in ((graph.model.graph.input, "x"), (graph.model.graph.output, graph.product("x", weight))):
            side.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [MATRIX, MATRIX]))
        product = session(graph.model.SerializeToString())
        products.append(lambda _: product.run(None, {"x": values.numpy()})[0][0, 0])
    return [Arm(product, [np.arange(1)] * 16) for product in products]


def test_batches_sorted_by_length(compare, models, device, figure):
    # Four stretches of the whole sorted dev set, so that the peers pad as little as they would on all of it.
    order = models.lengths.argsort(kind="stable")
    rows = np.concatenate([quarter[len(quarter) // 2 :][:32] for quarter in np.array_split(order, 4)])
    products, sizes = matrix_products(device), {"transformers": PEER_SIZES, "ONNX Runtime": PEER_SIZES}
    best, ours = compare("sorted", rows, PEER_SIZES[-1], sizes, ROUNDS, products)
    peak = figure("large product, GFLOP/s", 2e-9 * MATRIX**3 / min(arm.seconds_per_example for arm in products))
    # The top layer is left out, as most of it is skipped.
    flops = (models.shape.depth - 1) * models.shape.layer_flops(models.lengths[rows]).mean()
    shares = [
        figure(f"sorted: {name}, share of that rate", 1e-9 * flops / arm.seconds_per_example / peak)
        for name, arm in ours.items()
    ]
    assert best["transformers"] >= 1.1
    assert best.get("ONNX Runtime", 1) >= 1
    assert max(shares) >= 0.7


@pytest.mark.parametrize("runtime", ["packed", "onnx"])
def test_ten_times_the_examples(benchmark, models, device, figure, runtime):
    if runtime not in models.runners or device.where.type != "cpu":
        pytest.skip("this measures a CPU's memory, and onnx runs in fp32")
    few = models.inputs.texts[:64]
    small, large = Inputs(few), Inputs(few * 10)
    seconds, peaks = {small: [], large: []}, {small: [], large: []}

    def run(inputs):
        start = device.clock()
        peaks[inputs].append(peak_resident(lambda: models.runners[runtime].run(inputs, 32)))
        seconds[inputs].append(device.clock() - start)

    # The first large pass meets shapes that are new, and adds their kernels to oneDNN's bounded cache.
    order = [small] * 3 + [large] + [small] * 4 + [large] + [small] * 3
    models.runners[runtime].run(small, 32)
    benchmark.pedantic(lambda: list(map(run, order)), rounds=1)
    figure(f"10x examples, {runtime}: MB more at first", (peaks[large][0] - max(peaks[small][:3])) / 1e6)
    growth = figure(f"10x examples, {runtime}: MB more after that", (peaks[large][1] - max(peaks[small][3:7])) / 1e6)
    assert figure(f"10x examples, {runtime}: time", np.mean(seconds[large]) / np.mean(seconds[small])) <= 11
    assert growth < 16  # less than one batch's feed-forward states
