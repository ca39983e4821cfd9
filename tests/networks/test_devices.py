"""Every op and network on other devices, under autocast and under the compiler.

A meta tensor has no values, so a forward pass that runs on one never waits for the device.
"""

import pytest
import torch

import adawarp_monai as ada
from tests.networks.test_adacost import lively

SHAPE = (10, 9, 4)
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


MODULES = {
    "warp": (lambda: Call(ada.warp), (2, 3)),
    "nearest": (lambda: Call(lambda image, field: ada.warp(image, field, "nearest", "zeros") + field[:, :1]), (1, 3)),
    "integrate": (lambda: Call(ada.integrate_velocity), (3,)),
    "jacobian": (lambda: Call(ada.jacobian_determinant), (3,)),
    "filter": (lambda: ada.BilateralGridFilter(3, 3, 4), (3, 1)),
    "costs": (lambda: ada.LocalCostVolume(3), (3, 3)),
    "ncc": (lambda: ada.LocalNCCLoss(3, 3), (1, 1)),
    "smoothness": (ada.GradientSmoothnessLoss, (3,)),
    "adawarp": (lambda: ada.AdaWarp(3, 3, spatial_rate=2), (3, 1)),
    "efficient": (lambda: lively(slice_axis=2, levels=2, num_classes=2), (2,)),
    "paper": (lambda: lively(architecture="paper", levels=2, integration_steps=2), (2,)),
}


@pytest.fixture(params=MODULES)
def case(request):
    build, channels = MODULES[request.param]
    return build(), [torch.rand(1, count, *SHAPE, requires_grad=True) for count in channels]


def test_meta_device(case):
    module, inputs = case
    expected = module(*inputs)
    result = module.to("meta")(*[tensor.to("meta") for tensor in inputs])
    assert (result.shape, result.device.type) == (expected.shape, "meta")


def test_compiles_without_graph_breaks(case):
    module, inputs = case
    torch.compiler.reset()
    compiled = torch.compile(module, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(*inputs), module(*inputs), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=cuda)])
def test_autocast(case, device):
    module, inputs = case
    expected = module(*inputs)
    with torch.autocast(device, torch.bfloat16):
        result = module.to(device)(*[tensor.to(device) for tensor in inputs])
    result.float().sum().backward()
    assert inputs[0].grad.isfinite().all()
    assert result.dtype == torch.float32 or isinstance(module, ada.AdaWarp)
    assert (result.cpu() - expected).abs().mean() <= 0.05 * expected.abs().mean()


@cuda
def test_cuda_matches_the_cpu_without_waiting_for_it(case):
    module, inputs = case
    expected, on_gpu = module(*inputs), [tensor.cuda() for tensor in inputs]
    module.cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            result = module(*on_gpu)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result.cpu(), expected, atol=2e-3, rtol=1e-3)


def test_a_compiled_network_takes_a_second_shape():
    torch.compiler.reset()
    network = lively(slice_axis=2, levels=1, integration_steps=1).requires_grad_(False)
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True)
    for pair in (torch.rand(1, 2, *SHAPE), torch.rand(1, 2, 21, 14, 5)):
        torch.testing.assert_close(compiled(pair), network(pair), atol=2e-3, rtol=1e-3)
