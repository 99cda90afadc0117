"""Our runtimes against ONNX Runtime, CTranslate2 and transformers: one process, the same rows and threads, in turns."""

import time
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import peers
import pytest
import torch
import transformers

import harness
from harness import Checkpoint, Device, Inputs, Predictor, quantise
from harness.clock.fastest import able, fastest
from harness.clock.interleave import Arm, Interleaving
from harness.clock.memory import peak_resident
from harness.device import has_bf16
from harness.runtime.linear import Linear
from harness.runtime.runner import Runner

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {"BERT-base": ("google-bert/bert-base-uncased", "mnli"), "MiniLM-L6": (MINILM, "sst2")}
ROWS, TURNS, ROUNDS = 128, 4, 3
LEAST_SECONDS = 60
"""A small model gets more rounds, or one slow spell would decide."""
PEER_SIZES = [32] if torch.cuda.is_available() else [8, 16, 32]
TOLERANCES = {"fp32": 1e-4, "bf16": 0.1, "int8": 0.5}
"""Of logits, from ours in the same precision."""


class AtRest(Interleaving):
    """Each library has its own threads, which spin for some milliseconds on the cores that the next one needs."""

    def take_turn(self, arm, indices):
        time.sleep(0.05)
        return super().take_turn(arm, indices)


@pytest.fixture(scope="module")
def contest(config, device, tmp_path_factory):
    """Gives a model on every runtime and peer that has the precision. Tokenising is done beforehand for all."""

    @cache
    def rows_of(task):
        return next(iter(harness.load_task(task, config.data_dir, 100).scored.values())).inputs

    def make(name, task, precision, depth=None):
        on_cpu, int8 = device.where.type == "cpu", precision == "int8"
        if (int8 and not on_cpu) or (precision == "bf16" and not has_bf16(device.where)):
            pytest.skip(f"this device has no {precision}")
        where = Device(device.where, "fp32" if int8 else precision)
        inputs, checkpoint = rows_of(task), Checkpoint.find(name, config.max_length)
        ours = checkpoint.load(3, depth).eval()
        theirs, folder = peers.InTransformers(name, ours), tmp_path_factory.mktemp("peers")
        others = {} if int8 else {"transformers": peers.plain(theirs, where)}
        if on_cpu and precision != "bf16" and not depth:
            others["ONNX Runtime"] = peers.onnx_runtime(theirs, folder, int8)
            others["CTranslate2"] = peers.ctranslate(name, theirs, folder, int8)
        for linear in ours.encoder.linears if int8 else ():
            quantise(linear, linear.weight.abs().amax(1, keepdim=True))

        tokenizer, columns = transformers.AutoTokenizer.from_pretrained(name), zip(*inputs.texts, strict=True)
        settings = {"padding": True, "truncation": True, "max_length": config.max_length, "return_tensors": "np"}
        encoded = tokenizer(*map(list, columns), **settings)
        lengths = encoded["attention_mask"].sum(1)

        def on_rows(answer, rows):
            return answer({part: encoded[part][rows, : lengths[rows].max()] for part in peers.NAMES})

        return SimpleNamespace(
            inputs=inputs,
            lengths=lengths,
            device=where,
            precision=precision,
            default=fastest(able(where), where, checkpoint.shape),
            runners={runtime: Runner(Predictor([ours]), where, runtime) for runtime in able(where)},
            peers={peer: partial(on_rows, answer) for peer, answer in others.items()},
        )

    return make


@pytest.fixture
def compare(figure):
    """Gives the default runtime's speed over each peer's at its best batch size. Every figure is recorded."""

    def run(title, models, rows, size, peer_sizes):
        def answer(runner, batch):
            return runner.run_batch(models.inputs, batch, None).logits

        batches = np.split(rows, len(rows) // size)
        ours = {name: Arm(partial(answer, runner), batches) for name, runner in models.runners.items()}
        theirs = {
            name: [Arm(peer, np.split(rows, len(rows) // count)) for count in peer_sizes]
            for name, peer in models.peers.items()
        }
        arms = [*ours.values(), *(arm for sizes in theirs.values() for arm in sizes)]
        interleaving = AtRest(arms, models.device, title)
        interleaving.run_round(warm_up=True)
        interleaving.turns = TURNS
        end = time.monotonic() + LEAST_SECONDS
        while arms[0].rounds < ROUNDS or time.monotonic() < end:
            interleaving.run_round()
            assert [arm.error for arm in arms] == [None] * len(arms)

        logits = [np.concatenate(arm.answers)[np.concatenate(arm.batches).argsort()] for arm in arms]
        for others in logits[1:]:
            np.testing.assert_allclose(others, logits[0], atol=TOLERANCES[models.precision])
        default, ratios = ours.pop(models.default), {}
        figure(f"{title}: {models.default}, ms a text", 1000 * default.seconds_per_example)
        best = {name: min(sizes, key=lambda arm: arm.seconds_per_example) for name, sizes in theirs.items()}
        for name, arm in (best | ours).items():
            ratio = interleaving.speedup(default, over=arm)
            detail = f"[{ratio.low:.2f}, {ratio.high:.2f}]; {1000 * arm.seconds_per_example:.2f} ms"
            ratios[name] = figure(f"{title}: over {name}", ratio.value, detail)
        return {name: ratios[name] for name in best}

    return run


def sorted_stretches(lengths):
    """Four stretches of the whole sorted dev set, so that the peers pad as little as they would on all of it."""
    quarters = np.array_split(lengths.argsort(kind="stable"), TURNS)
    return np.concatenate([quarter[len(quarter) // 2 :][: ROWS // TURNS] for quarter in quarters])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("model", MODELS)
def test_against_the_best_peer(benchmark, contest, compare, model, precision):
    models, title = contest(*MODELS[model], precision), f"{model}, {precision}"

    def both():
        alone = compare(f"{title}, batch 1", models, np.arange(ROWS), 1, [1])
        return alone, compare(f"{title}, batched", models, sorted_stretches(models.lengths), 32, PEER_SIZES)

    alone, batched = benchmark.pedantic(both, rounds=1)
    assert min(*alone.values(), *batched.values()) >= 1.05
    assert alone.get("transformers", np.inf) >= 1.4
    assert batched.get("transformers", np.inf) >= 1.1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_small_model_pays_little_for_a_call(benchmark, contest, compare, precision):
    arguments = f"2 layers of MiniLM, {precision}", contest(MINILM, "sst2", precision, 2), np.arange(4 * ROWS), 1, [1]
    assert benchmark.pedantic(compare, arguments, rounds=1)["transformers"] >= 4


def test_batches_in_file_order(benchmark, contest, compare, device):
    models = contest(*MODELS["BERT-base"], "fp32" if device.precision == "fp32" else "bf16")
    models.peers = {"transformers": models.peers["transformers"]}
    arguments = "BERT-base, file order", models, np.arange(ROWS), 32, [32]
    assert benchmark.pedantic(compare, arguments, rounds=1)["transformers"] >= 1.8


@pytest.mark.parametrize("runtime", ["native", "packed", "onnx"])
def test_ten_times_the_examples(benchmark, data, backbone, device, figure, runtime):
    if runtime not in able(device) or device.where.type != "cpu":
        pytest.skip("this measures a CPU's memory, on the runtimes that have its precision")
    runner = Runner(Predictor([backbone.load(3).eval()]), device, runtime)
    few = data.scored["matched"].inputs.texts[:64]
    small, large = Inputs(few), Inputs(few * 10)
    seconds, peaks = {small: [], large: []}, {small: [], large: []}

    def run(inputs):
        start = device.clock()
        peaks[inputs].append(peak_resident(lambda: runner.run(inputs, 32)))
        seconds[inputs].append(device.clock() - start)

    # The first large pass meets shapes that are new, and adds their kernels to oneDNN's bounded cache.
    order = [small] * 3 + [large] + [small] * 4 + [large] + [small] * 3
    runner.run(small, 32)
    benchmark.pedantic(lambda: list(map(run, order)), rounds=1)
    figure(f"10x examples, {runtime}: MB more at first", (peaks[large][0] - max(peaks[small][:3])) / 1e6)
    growth = figure(f"10x examples, {runtime}: MB more after that", (peaks[large][1] - max(peaks[small][3:7])) / 1e6)
    assert figure(f"10x examples, {runtime}: time", np.mean(seconds[large]) / np.mean(seconds[small])) <= 11
    assert growth < 16  # less than one batch's feed-forward states


def test_the_share_of_a_large_products_rate(benchmark, data, backbone, device, figure):
    side = 2048 if device.where.type == "cpu" else 8192
    layer, values = torch.nn.Linear(side, side), torch.randn(side, side).to(device.where, device.dtype)
    prepacked, weight = Linear(device, layer), layer.weight.detach().to(device.where, device.dtype)
    products = [lambda _: (values @ weight)[0, 0].item(), lambda _: prepacked(values)[0, 0].item()]
    inputs = data.scored["matched"].inputs
    lengths = backbone.tokenizer.encode(inputs).lengths
    rows = sorted_stretches(lengths)
    runner = Runner(Predictor([backbone.load(3).eval()]), device, fastest(able(device), device, backbone.shape))
    ours = Arm(partial(runner.run_batch, inputs, policy=None), runner.batches(inputs, rows, 32))
    large = [Arm(product, [np.arange(1)] * 16) for product in products]
    interleaving = Interleaving([ours, *large], device, "beside a large product")
    interleaving.run_round(warm_up=True)
    benchmark.pedantic(interleaving.run_round, rounds=ROUNDS)
    peak = figure("large product, GFLOP/s", 2e-9 * side**3 / min(arm.seconds_per_example for arm in large))
    # The top layer is left out, as most of it is skipped.
    flops = (backbone.shape.depth - 1) * backbone.shape.layer_flops(lengths[rows]).mean()
    assert figure("BERT-base, batched: share of that rate", 1e-9 * flops / ours.seconds_per_example / peak) >= 0.7
