import itertools

import pytest
import torch
import torch.nn.functional as F

from adawarp_monai import CrossAttentionInterpolation
from adawarp_monai.ops import neighbours
from tests.networks.test_devices import Call


def lively(dims, **settings):
    block = CrossAttentionInterpolation(dims, 4, attention_channels=3, **settings).double()
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return block


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def pseudo_code(block, parent_features, parents, field, child_features, children, near):
    """GeoReg's function δ, line by line. `near(x)` names the parents of the child at `x`."""
    result = torch.zeros_like(children)
    for s, (f, x) in enumerate(zip(child_features, children, strict=True)):
        chosen = near(x)
        inherited = field[chosen].mean(0)
        relative = parents[chosen] + field[chosen] - (x + inherited)
        tokens = torch.cat([block.embed(parent_features[chosen]), relative, relative**2], dim=1)
        attended = F.scaled_dot_product_attention(block.query(f)[None], tokens, tokens, scale=1.0)[0]
        result[s] = inherited + block.output(attended)
    return result


def voxels(tensor):
    return tensor.flatten(1).T


def lattice(*axes):
    return torch.tensor(list(itertools.product(*axes)), dtype=torch.float64)


@pytest.mark.parametrize(("dims", "count"), [(2, 1), (2, 5), (3, 8), (3, 40)])
def test_point_sets_match_the_pseudo_code(dims, count):
    block = lively(dims, neighbours=count, child_channels=6)
    inputs = random(2, 20, 4), random(2, 20, dims), random(2, 20, dims), random(2, 31, 6), random(2, 31, dims)
    for result, *own in zip(block(*inputs), *inputs, strict=True):
        expected = pseudo_code(block, *own, lambda x, parents=own[1]: (parents - x).norm(dim=1).argsort()[:count])
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize(
    ("coarse", "fine"),
    [
        ((3, 4), (6, 8)),
        ((3, 2, 3), (6, 4, 6)),
        ((3, 3, 2), (3, 6, 4)),
        ((1, 2, 2), (2, 4, 2)),
        ((3, 4), (5, 13)),
        ((2, 5, 2), (6, 3, 3)),
        ((2, 3), (2, 3)),
    ],
)
def test_grids_match_the_pseudo_code(coarse, fine):
    dims = len(coarse)
    block, scale = lively(dims), torch.tensor(fine).double() / torch.tensor(coarse)
    features, field, child_features = random(2, 4, *coarse), random(2, dims, *coarse), random(2, 4, *fine)
    parents = lattice(*[range(-1, n + 1) for n in coarse])
    children = (lattice(*map(range, fine)) + 0.5) / scale - 0.5
    refined = scale != 1

    def near(x):
        offsets = parents - x
        # In 3D four parents tie for the eighth place, which goes to the cell's corner. A child on a parent looks up.
        reach = (offsets - 1e-6).abs().amax(1)
        distance = offsets.norm(dim=1) + 1e-3 * reach if set(scale.tolist()) <= {1, 2} else reach
        return (distance + 9 * offsets[:, ~refined].abs().sum(1)).argsort()[: 2 ** int(refined.sum())]

    result = block.on_grid(features, field, child_features)
    padded = [F.pad(tensor, [1, 1] * dims, mode="replicate") for tensor in (features, field)]
    for item in range(2):
        inputs = voxels(padded[0][item]), parents, voxels(padded[1][item]), voxels(child_features[item]), children
        torch.testing.assert_close(voxels(result[item]), pseudo_code(block, *inputs, near) * scale)


def test_it_starts_as_the_mean_and_keeps_a_translation():
    block, shift = CrossAttentionInterpolation(3, 4), torch.tensor([1.0, -2, 3]).view(1, 3, 1, 1, 1)
    result = block.on_grid(torch.randn(1, 4, 3, 4, 2), shift.expand(1, 3, 3, 4, 2), torch.randn(1, 4, 3, 8, 4))
    torch.testing.assert_close(result, (shift * torch.tensor([1, 2, 2]).view_as(shift)).expand(1, 3, 3, 8, 4))


def test_gradients():
    block = lively(2)
    on_grid = random(1, 4, 2, 3), random(1, 2, 2, 3), random(1, 4, 4, 5)
    points = random(2, 6, 4), random(2, 6, 2), random(2, 6, 2), random(2, 5, 4), random(2, 5, 2)
    for function, inputs in ((block.on_grid, on_grid), (block, points)):
        assert torch.autograd.gradcheck(function, [tensor.requires_grad_() for tensor in inputs])


def test_neighbours_are_the_same_off_the_cpu_path(monkeypatch):
    queries, points = random(2, 50, 3), random(2, 30, 3)
    expected = neighbours.nearest_points(queries, points, 4)
    monkeypatch.setattr(neighbours, "is_eager_cpu", lambda tensor: False)
    monkeypatch.setattr(neighbours, "_DISTANCES_AT_ONCE", 400)
    assert torch.equal(neighbours.nearest_points(queries, points, 4), expected)


@pytest.mark.parametrize("method", ["on_grid", "forward"])
def test_autocast_export_and_meta_device(method):
    block = lively(3).float()
    module = Call(getattr(block, method))
    module.block = block
    shapes = {
        "on_grid": [(2, 4, 3, 2, 4), (2, 3, 3, 2, 4), (2, 4, 3, 4, 8)],
        "forward": [(2, 20, 4), (2, 20, 3), (2, 20, 3), (2, 30, 4), (2, 30, 3)],
    }
    inputs = [0.3 * torch.randn(shape) for shape in shapes[method]]
    inputs[-2 if method == "on_grid" else 2] += 100.3  # bfloat16 steps by 0.5 here
    expected = module(*inputs)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(module(*inputs), expected, atol=0.03, rtol=0)
    torch.testing.assert_close(torch.export.export(module, tuple(inputs)).module()(*inputs), expected)
    torch.testing.assert_close(torch.compile(module, backend="eager", fullgraph=True)(*inputs), expected)
    assert module.to("meta")(*[tensor.to("meta") for tensor in inputs]).shape == expected.shape


def test_mismatched_inputs_are_named():
    with pytest.raises(ValueError, match=r"\(1, 2, 4, 5\)"):
        lively(2).on_grid(random(1, 4, 4, 4), random(1, 2, 4, 5), random(1, 4, 8, 8))
    with pytest.raises(ValueError, match="one 2D point for each"):
        lively(2)(random(1, 6, 4), random(1, 5, 2), random(1, 6, 2), random(1, 9, 4), random(1, 9, 2))
