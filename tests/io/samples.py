"""Files written with SimpleITK and pydicom, which the tests take as truth."""

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def oblique(size=(14, 12, 10), seed=0, components=0):
    """Smooth noise on an oblique, anisotropic, flipped grid about the origin, in 2D or 3D."""
    dims, random = len(size), np.random.default_rng(seed)
    noise = np.random.default_rng(seed + 100).normal(size=(*size[::-1], *[components] * bool(components)))
    values = (4 if components else 10) * gaussian_filter(noise, 1.5, axes=range(dims))
    image = sitk.GetImageFromArray(values.astype(np.float32), isVector=bool(components))
    turn = Rotation.from_rotvec(random.normal(0, 0.3, 3) * (dims == 3, dims == 3, 1)).as_matrix()
    direction, spacing = (turn * (1, -1, 1))[:dims, :dims], random.uniform(1.5, 2.5, dims)
    image.SetDirection(direction.ravel().tolist())
    image.SetSpacing(spacing.tolist())
    image.SetOrigin((-direction @ (spacing * size) / 2).tolist())
    return image


def save(image, path):
    sitk.WriteImage(image, str(path))
    return path


def voxels(image):
    return sitk.GetArrayFromImage(image).T


def ras_affine(image):
    dims, affine = image.GetDimension(), np.eye(4)
    affine[:dims, :dims] = np.reshape(image.GetDirection(), (dims, dims)) * image.GetSpacing()
    affine[:dims, 3] = image.GetOrigin()
    affine[:2] *= -1
    return affine


def field_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(str(path), sitk.sitkVectorFloat64))


def dataset(**values):
    result = Dataset()
    for key, value in values.items():
        setattr(result, key, value)
    return result


def write_dicom(path, pixels=None, series=1, storage=uid.CTImageStorage, **values):
    """`pixels` is `(rows, columns)` or `(frames, rows, columns)`."""
    data = dataset(SOPClassUID=storage, SOPInstanceUID=uid.generate_uid(), Modality="CT", SeriesNumber=series)
    data.SeriesInstanceUID, data.file_meta = f"1.2.3.{series}", FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        data.set_pixel_data(np.asarray(pixels, np.uint16), "MONOCHROME2", 16)
    data.update(dataset(**values))
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def ramp(lps):
    return lps @ (2, 3, 5) + 300


def write_series(folder, heights=(0, 2, 4, 6, 8), tilt=0.0, series=1, **values):
    """Axial CT slices of 24 columns at 1 mm and 20 rows at 2 mm, whose values are `ramp` of their true position."""
    rows, columns = np.indices((20, 24))
    for number, z in enumerate(heights):
        position = np.array([-12, -20 + tilt * z, z])
        lps = position + np.stack([columns, 2 * rows, 0 * rows], axis=-1)
        write_dicom(
            folder / f"s{series}_{number * 7 % 11}",  # not in order, and with no suffix
            ramp(lps) + 1024,
            series,
            ImagePositionPatient=position.tolist(),
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[2, 1],
            RescaleSlope=1,
            RescaleIntercept=-1024,
            **values,
        )
    return folder


def write_dose(path, offsets=(0, 3, 6, 9), units="GY"):
    """A dose of `ramp` / 100 Gy."""
    frames, rows, columns = np.indices((len(offsets), 16, 12))
    lps = np.stack([3 * columns - 18, 3 * rows - 24, np.array(offsets)[frames] - 1], axis=-1)
    return write_dicom(
        path,
        ramp(lps) * 10,
        90,
        uid.RTDoseStorage,
        Modality="RTDOSE",
        ImagePositionPatient=[-18, -24, -1],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=[3, 3],
        GridFrameOffsetVector=list(offsets),
        DoseGridScaling=0.001,
        DoseUnits=units,
    )


def write_structures(path, structures):
    """`structures` gives each name's squares, as (half side, z), about x = y = 0."""

    def square(half, z):
        corners = [value for x, y in ((-1, -1), (1, -1), (1, 1), (-1, 1)) for value in (x * half, y * half, z)]
        return dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=corners)

    return write_dicom(
        path,
        None,
        91,
        uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetROISequence=[dataset(ROINumber=n, ROIName=name) for n, name in enumerate(structures)],
        ROIContourSequence=[
            dataset(ReferencedROINumber=n, ContourSequence=[square(*one) for one in squares])
            for n, squares in enumerate(structures.values())
        ],
    )


def lps_centres(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) @ LPS[:3, :3]
