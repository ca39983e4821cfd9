"""The blocks and the shipped networks through torch.export, ONNX and TorchScript."""

import functools

import monai.bundle
import onnxruntime
import pytest
import torch

import adawarp_monai as ada
from adawarp_monai.training.weights import WEIGHTS
from tests.zoo.bundles import BUNDLES, REGISTERING, generated_case

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
TOLERANCE = {"atol": 1e-3, "rtol": 0}  # voxels


class EveryBlock(torch.nn.Module):
    """One graph, since each export has a fixed cost. The input's first channel is the guide."""

    def __init__(self, dims):
        super().__init__()
        self.dims, self.guide = dims, ada.GuidanceMLP(4)
        self.splat, self.slice = ada.BilateralSplat(dims, 3, 4), ada.BilateralSlice(dims, 3, 4, mode="nearest")
        self.blur, self.grid_conv = ada.GaussianGridBlur(dims), ada.GridConvBlock(3, 4, 2)
        self.filter, self.costs = ada.BilateralGridFilter(dims, 3, 4, 0.5, 0.5), ada.LocalCostVolume(dims)
        self.debg, self.adawarp = ada.DeepBilateralGridBlock(dims, 4, 2, 3, 4), ada.AdaWarp(dims, 4, spatial_rate=2)
        self.attention = ada.CrossAttentionInterpolation(dims, 4)
        torch.nn.init.normal_(self.attention.output.weight)

    def forward(self, x):
        guide, coarse = x[:, :1], x[(..., *[slice(None, None, 2)] * self.dims)]
        grid, field = self.splat(x, self.guide(x)), ada.integrate_velocity(x[:, : self.dims], 1)
        return (
            self.slice(self.blur(grid), guide),
            self.grid_conv(grid.unsqueeze(2) if self.dims == 2 else grid),
            self.filter(x, guide),
            self.costs(x, ada.warp(x, field)),
            self.debg(x, guide),
            self.adawarp(coarse, guide),
            self.attention.on_grid(coarse, coarse[:, : self.dims], x),
            ada.jacobian_determinant(field),
        )


def assert_exports(network, x, folder):
    """It is exported on noise and judged on `x`, so a value frozen into the graph would show."""
    expected, program = network(x), torch.export.export(network, (torch.rand(x.shape),))
    torch.testing.assert_close(program.module()(x), expected, **TOLERANCE)
    torch.onnx.export(program, f=folder / "model.onnx", dynamo=True, opset_version=20, optimize=False, verbose=False)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    outputs = [torch.from_numpy(y) for y in session.run(None, {session.get_inputs()[0].name: x.numpy()})]
    torch.testing.assert_close(outputs, expected if isinstance(expected, tuple) else [expected], **TOLERANCE)


def network_and_pair(name):
    model, case = ada.load_model(name), generated_case(name)
    grid = model.preprocessing.working_grid(case["fixed"].grid)
    return model.network, torch.cat([model.preprocessing.prepare(case[side], grid) for side in ("moving", "fixed")], 1)


def test_blocks_export(tmp_path):
    assert_exports(EveryBlock(2).eval().requires_grad_(False), torch.rand(2, 4, 10, 8), tmp_path)


def test_the_mind_descriptor_exports(tmp_path):
    descriptor = ada.MindDescriptor()
    descriptor.forward = functools.partial(descriptor.forward, shape=(4, 3, 3))
    assert_exports(descriptor.eval(), torch.rand(1, 1, 8, 6, 6), tmp_path)


@pytest.mark.parametrize("name", REGISTERING)
def test_shipped_networks_export(name, tmp_path):
    network, pair = network_and_pair(name)
    assert network(pair).abs().max() > 1
    assert_exports(network, pair, tmp_path)


def ckpt_export(name, folder, **options):
    files = {"config_file": "inference.json", "meta_file": "metadata.json", "ckpt_file": WEIGHTS}
    paths = {key: str(BUNDLES[name] / file) for key, file in files.items()}
    monai.bundle.ckpt_export(filepath=str(folder / "model.ts"), **paths, **options)
    return torch.jit.load(folder / "model.ts")


@pytest.mark.parametrize("name", REGISTERING)
def test_ckpt_export(name, tmp_path):
    network, pair = network_and_pair(name)
    quick = {"check_trace": False}  # the check below is stricter
    traced = ckpt_export(name, tmp_path, use_trace=True, input_shape=list(pair.shape), converter_kwargs=quick)
    with torch.jit.optimized_execution(False):  # its passes are slow on so long a graph
        torch.testing.assert_close(traced(pair), network(pair), **TOLERANCE)
        with pytest.raises(torch.jit.Error, match="only the spatial shape"):
            traced(torch.cat([pair, pair], dim=-1))


def test_ckpt_export_says_how_to_trace(tmp_path):
    with pytest.raises(ValueError, match="--use_trace"):
        ckpt_export("acdc", tmp_path)


def test_traced_blocks_take_their_own_shape_only():
    blocks, x = EveryBlock(3).requires_grad_(False), torch.rand(1, 4, 10, 8, 6)
    traced = torch.jit.trace(blocks, torch.rand(x.shape), check_trace=False)
    torch.testing.assert_close(traced(x), blocks(x), **TOLERANCE)
    with pytest.raises(torch.jit.Error, match="only the spatial shape"):
        traced(torch.rand(1, 4, 12, 8, 6))
