"""GeoReg's learned interpolation, its function δ: from a field on coarse parent nodes to one on finer child nodes."""

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from adawarp_monai.ops.neighbours import nearest_points
from adawarp_monai.ops.tensors import pinned, plain, precise

# exp(-this * distance²) gives the linear kernel's 3:1 to parents a quarter and three quarters of a voxel away.
_LINEAR_FALLOFF = 2 * math.log(3)


class CrossAttentionInterpolation(nn.Module):
    """Each child takes its nearest parents' mean displacement, plus a linear residual of attention over them.

    A parent's token holds its projected features, and `r` and `r²` for each axis, where `r` runs from the displaced
    child to the displaced parent. The child's features give the query. With one head, the key and value matrices
    fold into the query and the output. The residual starts at zero, and attention starts by favouring near parents.

    Args:
        spatial_dims: 2 or 3.
        channels: width of the parents' features, and of the children's unless `child_channels` is given.
        neighbours: parents to a child in `forward`; `2 ** spatial_dims` by default.
        attention_channels: width to which the parents' features are projected.
        child_channels: width of the children's features.
    """

    def __init__(
        self,
        spatial_dims: int,
        channels: int,
        neighbours: int | None = None,
        attention_channels: int = 8,
        child_channels: int | None = None,
    ) -> None:
        super().__init__()
        self.spatial_dims, self.neighbours = spatial_dims, 2**spatial_dims if neighbours is None else neighbours
        if spatial_dims not in (2, 3) or self.neighbours < 1:
            raise ValueError(f"Expected spatial_dims 2 or 3 and some neighbours, got {spatial_dims} and {neighbours}.")
        width = attention_channels + 2 * spatial_dims
        self.embed = nn.Linear(channels, attention_channels, bias=False)
        self.query = nn.Linear(child_channels or channels, width)
        self.output = nn.Linear(width, spatial_dims)
        with torch.no_grad():
            self.query.weight /= math.sqrt(width)
            self.query.bias.zero_()[-spatial_dims:] = -_LINEAR_FALLOFF
            self.output.weight.zero_()
            self.output.bias.zero_()

    def forward(
        self, parent_features: Tensor, parents: Tensor, field: Tensor, child_features: Tensor, children: Tensor
    ) -> Tensor:
        """The displacements `(B, M, ndim)` of the points `children`, from the `field` at the points `parents`.

        Features are `(B, points, C)`; points and the field are `(B, points, ndim)`, in one unit, which should be about
        the parents' spacing. Neighbours are found before any displacement.
        """
        parents, field, children = precise(parents), precise(field), precise(children)
        self._check(parent_features.movedim(-1, 1), field.movedim(-1, 1), child_features.movedim(-1, 1), axes=1)
        if parents.shape != field.shape or children.shape != (*child_features.shape[:2], self.spatial_dims):
            raise ValueError(
                f"Expected one {self.spatial_dims}D point for each feature vector, got parents {tuple(parents.shape)} "
                f"for {parent_features.shape[1]} and children {tuple(children.shape)} for {child_features.shape[1]}."
            )
        near = nearest_points(children, parents, min(self.neighbours, parents.shape[1]))
        embedded = precise(self.embed(plain(parent_features)))
        offsets = _rows(parents, near) - children.unsqueeze(2)
        query = precise(self.query(plain(child_features))).unsqueeze(2)
        at_origin = offsets.new_zeros(self.spatial_dims)
        return self._attend(_rows(embedded, near), offsets, _rows(field, near), query, at_origin).squeeze(2)

    def on_grid(self, parent_features: Tensor, field: Tensor, child_features: Tensor) -> Tensor:
        """A field `(B, ndim, *coarse)` in coarse voxels to one `(B, ndim, *fine)` in fine voxels, over the same extent.

        A child's parents are the corners of the cell around it, which at a factor of 2 are its nearest. The border
        parents are repeated one voxel outwards. No parent is taken across an axis whose size stays the same.
        """
        self._check(parent_features, field, child_features, axes=self.spatial_dims)
        field, child_features = pinned(precise(field)), pinned(child_features)
        coarse, fine = ([operator.index(n) for n in x.shape[2:]] for x in (field, child_features))
        cells = _cells(coarse, fine, field)
        parent_features, field, child_features = (
            plain(x).movedim(1, -1).flatten(1, -2) for x in (parent_features, field, child_features)
        )
        embedded, query = precise(self.embed(parent_features)), precise(self.query(child_features))
        moved = self._attend(
            _rows(embedded, cells.parents),
            cells.corners,
            _rows(field, cells.parents),
            _rows(query, cells.children),
            cells.places,
        )
        scale = field.new_tensor([new / old for old, new in zip(coarse, fine, strict=True)])
        return (_rows(moved.flatten(1, 2), cells.slots) * scale).movedim(-1, 1)

    def _attend(self, embedded: Tensor, parents: Tensor, field: Tensor, query: Tensor, children: Tensor) -> Tensor:
        """δ for groups of children that share their parents. All are `(B, groups, members, ...)` or broadcast to it.

        Writing `r = moved - child` and expanding `r²` leaves tokens that the whole group shares.
        """
        dims, device = self.spatial_dims, field.device.type
        with torch.autocast(device, enabled=False) if device != "meta" else contextlib.nullcontext():
            inherited = field.mean(-2, keepdim=True)
            moved = field - inherited + parents
            tokens = torch.cat([embedded, moved, moved * moved], -1)
            sizes = [embedded.shape[-1], dims, dims]
            content, linear, square = query.split(sizes, -1)
            query = torch.cat([content, linear - 2 * children * square, square], -1)
            scores = query @ tokens.mT
            weights = (scores - scores.detach().amax(-1, keepdim=True)).exp_()  # torch's softmax is slow on short rows
            content, first, second = (weights / weights.sum(-1, keepdim=True) @ tokens).split(sizes, -1)
            attended = torch.cat([content, first - children, second + children * (children - 2 * first)], -1)
            return inherited + self.output(attended)

    def _check(self, parent_features: Tensor, field: Tensor, child_features: Tensor, axes: int) -> None:
        batch, widths = field.shape[0], (self.embed.in_features, self.spatial_dims, self.query.in_features)
        tensors = parent_features, field, child_features
        if parent_features.shape[2:] != field.shape[2:] or any(
            x.ndim != axes + 2 or x.shape[:2] != (batch, width) or 0 in x.shape[2:]
            for x, width in zip(tensors, widths, strict=True)
        ):
            raise ValueError(
                f"Expected parent features, their field and child features of one batch size with {widths} channels "
                f"and {axes} further axes, got (B, C, ...) = {', '.join(str(tuple(x.shape)) for x in tensors)}."
            )


class _Cells(NamedTuple):
    """The cells between parents. Indices are flat; positions are in coarse voxels from the cell's centre."""

    parents: Tensor  # (1, cells, corners)
    corners: Tensor  # (corners, ndim)
    children: Tensor  # (1, cells, members); a cell with fewer members repeats a child
    places: Tensor  # (cells, members, ndim)
    slots: Tensor  # (1, *fine): where each child stands among all the cells' members


def _cells(coarse: Sequence[int], fine: Sequence[int], like: Tensor) -> _Cells:
    parents = children = torch.zeros(1, 1, dtype=torch.long, device=like.device)
    cell = member = parents[0, 0]
    corners: list[Tensor] = []
    places: list[Tensor] = []
    for old, new in zip(coarse, fine, strict=True):
        lower = [((2 * child + 1) * old - new) // (2 * new) for child in range(new)]
        lowers = sorted(set(lower))
        first, members = [lower.index(parent) for parent in lowers], -(-new // old)
        span = range(1 if old == new else 2)
        own_parents = parents.new_tensor([[min(max(low + step, 0), old - 1) for step in span] for low in lowers])
        own_children = parents.new_tensor([[min(start + step, new - 1) for step in range(members)] for start in first])
        own_cell = parents.new_tensor([lowers.index(parent) for parent in lower])
        own_member = torch.arange(new, device=like.device) - parents.new_tensor(first)[own_cell]
        parents, children = _product(parents * old, own_parents), _product(children * new, own_children)
        cell, member = cell[..., None] * len(lowers) + own_cell, member[..., None] * members + own_member
        centre = (len(span) - 1) / 2
        corners.append(like.new_tensor([step - centre for step in span]))
        place = (own_children.to(like.dtype) + 0.5) * (old / new) - 0.5 - centre - like.new_tensor(lowers)[:, None]
        places = [_product(earlier, 0 * place) for earlier in places]
        places.append(_product(like.new_zeros(len(children) // len(place), children.shape[1] // members), place))
    slots = cell * children.shape[1] + member
    return _Cells(parents[None], torch.cartesian_prod(*corners), children[None], torch.stack(places, -1), slots[None])


def _product(outer: Tensor, inner: Tensor) -> Tensor:
    """Every sum of an entry of each table, with rows paired with rows and columns with columns."""
    return (outer[:, None, :, None] + inner[None, :, None, :]).flatten(2).flatten(0, 1)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[b, index[b]]` for a table `(B, rows, C)`; `index` may have a batch of one."""
    batch, rows = table.shape[:2]
    flat = index.flatten(1) + rows * torch.arange(batch, device=index.device)[:, None]
    return table.flatten(0, 1).index_select(0, flat.flatten()).unflatten(0, (batch, *index.shape[1:]))
