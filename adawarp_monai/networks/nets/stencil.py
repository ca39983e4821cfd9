"""How a network treats each axis."""

from dataclasses import dataclass

from adawarp_monai.ops.cost import Offsets, box_offsets


@dataclass(frozen=True)
class Stencil:
    """With `thick_slices` the first axis runs through the slices: it is never pooled, and seldom convolved."""

    spatial_dims: int
    thick_slices: bool

    def in_plane(self, size: int) -> tuple[int, ...]:
        return (1, size, size) if self.thick_slices else (size,) * self.spatial_dims

    def everywhere(self, size: int) -> tuple[int, ...]:
        return (size,) * self.spatial_dims

    def through_plane(self) -> tuple[int, ...]:
        return (3, 1, 1) if self.thick_slices else self.everywhere(1)

    def near_offsets(self) -> Offsets:
        """One voxel each way, without the diagonals between thick slices."""
        if self.thick_slices:
            return (*box_offsets((0, 1, 1)), (-1, 0, 0), (1, 0, 0))
        return box_offsets(self.everywhere(1))
