import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness import Device
from harness.device import has_onednn
from harness.training import linears

pytestmark = pytest.mark.skipif(not has_onednn(), reason="this torch has no oneDNN")
CPU = Device(torch.device("cpu"))
USES = {
    "plain": lambda linear, values: linear(values),
    "strided": lambda linear, values: linear(values.transpose(0, -2) if values.ndim > 1 else values),
    "expanded": lambda linear, values: linear(values[None].expand(2, *values.shape)).sum(),
    "in place": lambda linear, values: linear(values).relu_(),
    "run again": lambda linear, values: checkpoint(linear, values, use_reentrant=False),
    "gradient": lambda linear, values: torch.autograd.grad(linear(values).sin().sum(), values, create_graph=True)[0],
}


@pytest.fixture(autouse=True)
def everywhere(monkeypatch):
    monkeypatch.setattr(linears, "mkl_lags", lambda: True)
    monkeypatch.setattr(linears, "FEWEST_WEIGHTS", 0)


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("shape", [(5,), (1, 5), (4, 5), (2, 3, 5), (0, 5)], ids=str)
@pytest.mark.parametrize("bias", [True, False])
def test_values_and_gradients_are_torchs(use, shape, bias):
    torch.manual_seed(0)
    linear, values = nn.Linear(5, 3, bias), torch.randn(shape, requires_grad=True)

    def both_passes():
        output = use(linear, values)
        return output, torch.autograd.grad(output.sin().sum(), [values, *linear.parameters()])

    with linears.faster_linears(linear, CPU):
        ours = both_passes()
    torch.testing.assert_close(ours, both_passes())


def test_it_lasts_for_the_block_and_keeps_hooks_and_a_forward_of_ones_own():
    hooked, own = model = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2)])
    seen = []
    hooked.register_forward_hook(lambda _, given, output: seen.append(output.grad_fn.name() == "AddmmBackward0"))
    own.forward = torch.neg
    with linears.faster_linears(model, CPU):
        hooked(torch.ones(1, 2))
        assert own.forward is torch.neg
    hooked(torch.ones(1, 2))
    assert seen == [False, True]
    assert own.forward is torch.neg
