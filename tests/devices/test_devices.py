"""A GPU's documented rules. They run on the second device, so on a machine with CUDA they test the rules themselves."""

import copy
import io
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from gradclinic.devices import SIMULATED, second_device

HOST = torch.device("cpu")


@pytest.fixture
def device():
    with second_device().use() as place:
        yield place


def test_moving_a_parameter_makes_a_non_leaf_copy(device):
    parameter = nn.Parameter(torch.ones(2))
    moved = parameter.to(device)
    assert parameter.to("cpu") is parameter
    assert not isinstance(moved, nn.Parameter) and moved.grad_fn.name() == "ToCopyBackward0"
    (3 * moved).sum().backward()
    assert parameter.grad.tolist() == [3, 3] and parameter.grad.device == HOST


def test_moving_copies_only_between_devices(device):
    source = torch.ones(2)
    moved = source.to(device)
    source += 1
    assert moved.tolist() == [1, 1]
    assert moved.to(device) is moved and moved.to(device, copy=True) is not moved
    assert moved.cpu().device == moved.to("cpu").device == HOST and not moved.is_cpu


def test_a_module_keeps_its_parameters_when_it_moves(device):
    layer = nn.Linear(2, 1)
    weight = layer.weight
    layer.to(device)
    assert layer.weight is weight and weight.device == device and weight.is_leaf
    assert layer.cpu().weight.device == HOST


STAYS_ON_THE_DEVICE = {
    "view": lambda x: x[0].view(3, 1),
    "like": torch.zeros_like,
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "dtype": lambda x: x.to(torch.float16),
    "cpu scalar": lambda x: torch.tensor(2.0) * x,
    "cpu index": lambda x: x[torch.tensor([0])],
    "to other": lambda x: torch.ones(2, dtype=torch.float16).to(x),
    "type_as": lambda x: torch.ones(2).type_as(x),
    "tensor of tensor": lambda x: torch.as_tensor(x),
    "as_tensor": lambda x: torch.as_tensor(torch.ones(2), device=x.device),
    "copy into": lambda x: x.clone().copy_(torch.ones(2, 3)),
    "deepcopy": lambda x: copy.deepcopy([torch.ones(2), x])[1],
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "coo": lambda x: x.to_sparse(),
    "coo moved": lambda x: torch.eye(2).to_sparse().to(x.device).to_dense(),
    "csr": lambda x: x.to_sparse_csr().to_dense(),
    "categorical": lambda x: torch.distributions.Categorical(logits=x).sample(),
    "func.grad": lambda x: torch.func.grad(lambda v: v.sin().sum())(x),
    "lstm": lambda x: nn.LSTM(3, 2).to(x.device)(x)[0],
}
COMES_TO_THE_CPU = {
    "list of tensors": lambda x: torch.tensor([x[0, 0], x[0, 1]]),
    "FloatTensor": lambda x: torch.FloatTensor([x[0, 0]]),
    "to other": lambda x: x.to(torch.ones(1)),
    "copy into": lambda x: torch.ones(2, 3).copy_(x),
    "like": lambda x: torch.zeros_like(x, device="cpu"),
    "as_tensor": lambda x: torch.as_tensor(x, device="cpu"),
    "deepcopy": lambda x: copy.deepcopy([x, torch.ones(2)])[1],
    "broadcast scalar": lambda x: torch.broadcast_tensors(x, torch.tensor(1.0))[1],
}
REFUSED = {
    "add": lambda x: x + torch.ones(3),
    "device scalar": lambda x: x[0, 0] * torch.ones(3),
    "layer": lambda x: nn.Linear(3, 1)(x),
    "stack": lambda x: torch.stack([x[0, 0], torch.tensor(1.0)]),
    "into a cpu scalar": lambda x: torch.tensor(0.0).add_(x[0, 0]),
    "device index": lambda x: torch.ones(3)[x[0].long()],
    "sparse": lambda x: x.to_sparse() + torch.ones(2, 3).to_sparse(),
    "cpu generator": lambda x: torch.randn(2, device=x.device, generator=torch.Generator()),
    "device generator": lambda x: torch.randn(2, generator=torch.Generator(device=x.device)),
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", STAYS_ON_THE_DEVICE)
def test_results_that_are_on_the_device(device, name):
    assert STAYS_ON_THE_DEVICE[name](torch.ones(2, 3, device=device)).device == device


@pytest.mark.parametrize("name", COMES_TO_THE_CPU)
def test_results_that_are_on_the_cpu(device, name):
    x = torch.ones(2, 3, device=device)
    assert COMES_TO_THE_CPU[name](x).device == HOST and x.device == device


@pytest.mark.parametrize("name", REFUSED)
def test_mixing_devices_is_refused(device, name):
    with pytest.raises(RuntimeError, match="device"):
        REFUSED[name](torch.ones(2, 3, device=device))


def test_an_entry_of_a_leaf_can_be_nudged_in_place(device):
    weights = torch.zeros(2, device=device, requires_grad=True)
    with torch.no_grad():
        weights[0] += 0.5
    assert weights.tolist() == [0.5, 0] and weights.device == device


def test_numpy_needs_a_copy_on_the_cpu(device):
    array = np.ones(2, dtype=np.float32)
    x = torch.as_tensor(array, device=device)
    array += 1
    assert x.cpu().numpy().tolist() == [1, 1]
    for convert in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(TypeError, match="Tensor.cpu"):
            convert()


def test_repr_names_the_device(device):
    parameter = nn.Parameter(torch.ones(1, device=device))
    assert repr(parameter.detach()) == f"tensor([1.], device='{device}')"
    assert str(parameter) == f"Parameter containing:\ntensor([1.], device='{device}', requires_grad=True)"
    assert f"{parameter * 2}" == f"tensor([2.], device='{device}', grad_fn=<MulBackward0>)"


def test_save_and_load_keep_the_device_unless_it_is_mapped(device):
    file = io.BytesIO()
    torch.save({"moved": torch.ones(2, device=device), "host": torch.ones(2)}, file)

    def devices(**options):
        return [tensor.device for tensor in torch.load(io.BytesIO(file.getvalue()), **options).values()]

    assert devices() == [device, HOST]
    assert devices(map_location="cpu") == [HOST, HOST]
    assert devices(map_location=device) == [device, device]


def test_a_copied_module_stays_on_the_device(device):
    clone = copy.deepcopy(nn.BatchNorm1d(2).to(device))
    assert {tensor.device for tensor in clone.state_dict().values()} == {device}


def test_equal_seeds_repeat_on_one_device_and_differ_between_devices(device):
    def draw(place):
        torch.manual_seed(0)
        return torch.randn(4, device=place).tolist(), torch.randn(4, device=place).tolist()

    first, second = draw(device)
    assert (first, second) == draw(device) and first != second and first != draw(HOST)[0]


def test_a_generator_belongs_to_its_device(device):
    generators = [torch.Generator(device=device).manual_seed(1) for _ in range(2)]
    first, second = (torch.rand(3, device=device, generator=generator) for generator in generators)
    assert first.equal(second) and generators[0].device == device and isinstance(generators[0], torch.Generator)


def test_hooks_and_custom_backward_see_the_device(device):
    seen = []

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return 2 * x

        @staticmethod
        def backward(ctx, gradient):
            seen.extend([gradient.device, ctx.saved_tensors[0].device])
            with pytest.raises(RuntimeError, match="same device"):
                gradient * torch.ones(2)
            return 2 * gradient

    source = torch.ones(2, requires_grad=True)
    moved, layer = source.to(device), nn.Linear(2, 2).to(device)
    moved.register_hook(lambda gradient: seen.append(gradient.device))
    layer.register_full_backward_hook(lambda _, inputs, outputs: seen.extend([inputs[0].device, outputs[0].device]))
    layer(Double.apply(moved)).sum().backward()
    assert seen == [device] * 5 and source.grad.device == HOST


def test_autograd_grad_follows_each_input(device):
    host, moved = torch.ones(2, requires_grad=True), torch.ones(2, device=device, requires_grad=True)
    loss = (host.to(device) + moved).sum()
    assert [g.device for g in torch.autograd.grad(loss, [host, moved], retain_graph=True)] == [HOST, device]
    assert torch.autograd.grad(loss, moved)[0].device == device


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_repeats_dropout_on_the_device(device, reentrant):
    block = nn.Sequential(nn.Linear(4, 4), nn.Dropout()).to(device)
    gradients = []
    for run in (block, lambda x: checkpoint(lambda v: block(v.to(device)), x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x = torch.ones(8, 4, device=device, requires_grad=True)
        run(x).square().sum().backward()
        gradients.append(x.grad)
    assert gradients[0].allclose(gradients[1]) and gradients[1].device == device


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
def test_training_gives_the_cpus_weights(device, optimizer):
    def trained(place):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(place)
        stepper, x = optimizer(model.parameters(), lr=0.01), torch.randn(8, 3).to(place)
        for _ in range(5):
            stepper.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            stepper.step()
        return model[0].weight.cpu()

    assert trained(device).allclose(trained(HOST), atol=1e-4)


def test_the_simulation_ends_with_its_block_and_stays_in_its_thread():
    before, elsewhere = (torch.Generator, list(torch.serialization._package_registry)), []
    with pytest.raises(KeyError), SIMULATED.use() as place, SIMULATED.use():
        x = torch.ones(2, device=place)
        thread = threading.Thread(target=lambda: elsewhere.append(x.device))
        thread.start()
        thread.join()
        raise KeyError
    assert elsewhere == [HOST] and (x + torch.ones(2)).device == HOST
    assert (torch.Generator, torch.serialization._package_registry) == before
    assert SIMULATED.name == "simulated" and not SIMULATED.is_gpu


def test_gradcheck_accepts_a_right_custom_function_on_the_second_device():
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(context, incoming):
            return incoming * context.saved_tensors[0].cos()

    with SIMULATED.use() as device:
        assert torch.autograd.gradcheck(Sine.apply, torch.ones(2, dtype=torch.float64).to(device).requires_grad_())


def test_a_view_that_was_overwritten_raises_on_the_second_device_and_does_not_hang():
    code = """
import torch
from gradclinic.devices import SIMULATED
with SIMULATED.use() as device:
    rate, series = torch.ones((), device=device, requires_grad=True), torch.zeros(3, device=device)
    for index in (0, 1):
        series[index + 1] = rate * series[index]
    series.sum().backward()
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120, env=environment)
    assert "modified by an inplace operation" in result.stderr
