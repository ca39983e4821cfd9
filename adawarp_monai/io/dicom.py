"""DICOM files as a flat list of slices, whether each file holds one or many."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.misc import is_dicom

from adawarp_monai.io.errors import check_size, reading

_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "CardiacSynchronizationSequence",
    "FrameContentSequence",
)
_TIME_KEYS = ("NominalCardiacTriggerDelayTime", "TriggerTime", "TemporalPositionIndex", "TemporalPositionIdentifier")


@dataclass(frozen=True)
class Series:
    uid: str
    number: str
    description: str
    modality: str

    def __str__(self) -> str:
        return " ".join(filter(None, (self.number or self.uid, self.modality, self.description)))


@dataclass(frozen=True, eq=False)
class Slice:
    """`steps` holds the LPS vectors from a pixel to the next column and to the next row. `time` is for sorting."""

    path: Path
    frame: int
    series: Series
    shape: tuple[int, int]
    position: np.ndarray
    steps: np.ndarray
    time: tuple[float, ...]
    slope: float
    intercept: float
    localizer: bool

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)

    def parallels(self, other: "Slice") -> bool:
        return self.shape == other.shape and bool(np.abs(self.steps - other.steps).max() < 1e-3)


def headers(path: Path) -> Iterator[tuple[Path, Any]]:
    """The header of a DICOM file, or of each one below a folder. Other files are passed over."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if not file.is_file() or (file != path and file.name.startswith(".")):
            continue
        with reading(file):
            if file.suffix.lower() != ".dcm" and not is_dicom(file):
                continue
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True)  # old files have no preamble
            if "SOPClassUID" not in header and "Rows" not in header and file.name.upper() != "DICOMDIR":
                raise ValueError("it is not a DICOM file, or is truncated")
        yield file, header


def read_slices(path: Path) -> list[Slice]:
    """The slices in a file or folder. A dose or a localizer counts only where there is nothing else."""
    slices: list[Slice] = []
    modalities = set()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # scanners bend the rules on values
        for file, header in headers(path):
            modalities.add(str(header.get("Modality", "")))
            with reading(file):
                slices += _slices_of(file, header)
    if "RTSTRUCT" in modalities and not slices:
        raise ValueError("it is an RTSTRUCT, which holds outlines and no image. Pass it as labels")
    if not slices:
        raise ValueError(
            "it holds no DICOM image. Pass one image file, or the folder of a DICOM series"
            if path.is_dir() or modalities
            else "it is not an image in a known format (NIfTI, MGH, NRRD, MHA, MHD, DICOM, PNG or TIFF). "
            "For raw data, pass the .mhd or .nhdr file that describes it"
        )
    return [s for s in slices if not s.localizer and s.series.modality not in ("RTDOSE", "SEG")] or slices


def read_pixels(slices: Sequence[Slice]) -> np.ndarray:
    """`(X, Y, N)` in real units, such as HU or Gy. Whole numbers stay so where 16 bits hold them."""
    shape = (*slices[0].shape, len(slices))
    check_size(shape)
    array, whole = np.empty(shape, np.float32, order="F"), True
    by_file = sorted(enumerate(slices), key=lambda entry: entry[1].path)
    for path, entries in itertools.groupby(by_file, key=lambda entry: entry[1].path):
        with reading(path), warnings.catch_warnings(action="ignore", category=UserWarning):
            frames = _decode(path).reshape(-1, *shape[1::-1])
            for index, one in entries:
                array[..., index] = (frames[one.frame] * one.slope + one.intercept).T
                whole &= frames.dtype.kind != "f" and one.slope.is_integer() and one.intercept.is_integer()
    return array.astype(np.int16) if whole and array.min() >= -(2**15) and array.max() < 2**15 else array


def _decode(path: Path) -> np.ndarray:
    dataset = pydicom.dcmread(path, force=True)
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian).value
    try:
        if not syntax.is_compressed or pydicom.pixels.get_decoder(syntax).is_available:
            return dataset.pixel_array
    except (AttributeError, ValueError) as error:
        raise ValueError(f"its pixel data is truncated or damaged: {error}") from error
    import SimpleITK as sitk  # it has every JPEG decoder, but applies the rescaling, which the caller does too

    rescaled = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
    first = _slices_of(path, dataset)[0]
    return np.rint((rescaled.astype(np.float64) - first.intercept) / first.slope).astype(np.int64)


def _slices_of(path: Path, header: Any) -> list[Slice]:
    if "Rows" not in header:
        if "Image Storage" in getattr(header.get("SOPClassUID"), "name", ""):
            raise EOFError
        return []
    count, image_type = int(header.get("NumberOfFrames") or 1), header.get("ImageType") or ()
    check_size((header.Columns, header.Rows, count))
    if "MOSAIC" in image_type:
        raise ValueError("it is a mosaic of slices. Convert it to NIfTI first, for example with dcm2niix")
    if header.get("SamplesPerPixel", 1) > 1:  # a colour screenshot
        return []
    keys = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality")
    series = Series(*(str(header.get(key) or "") for key in keys))
    slices = []
    for frame in range(count):
        value = _FrameValues(header, frame)
        directions = np.array(value("ImageOrientationPatient", (1, 0, 0, 0, 1, 0)), float).reshape(2, 3)
        spacing = np.array(value("PixelSpacing", value("ImagerPixelSpacing", (1, 1))), float)
        position = np.array(value("ImagePositionPatient", (0, 0, 0)), float)
        if not np.cross(*directions).any() or not (spacing > 0).all():
            raise ValueError("its orientation or pixel spacing is zero, so its pixels have no position")
        slope = float(value("RescaleSlope", 1))
        if series.modality == "RTDOSE":
            if value("DoseUnits", "GY") != "GY":
                slope = np.nan  # refused only if it is the file that gets read
            slope *= float(value("DoseGridScaling", 1))
            offsets = np.array(value("GridFrameOffsetVector", 0), float, ndmin=1)  # relative, or else absolute z
            position += np.cross(*directions) * (offsets[frame] - offsets[0])
        time = next((float(t) for key in _TIME_KEYS if (t := value(key, None)) is not None), 0.0)
        slices.append(
            Slice(
                path=path,
                frame=frame,
                series=series,
                shape=(header.Columns, header.Rows),
                position=position,
                steps=directions * spacing[::-1, None],
                time=(time, float(value("InstanceNumber", 0)), frame),
                slope=slope,
                intercept=float(value("RescaleIntercept", 0)),
                localizer="LOCALIZER" in image_type or value("ImagePositionPatient", None) is None,
            )
        )
    return slices


class _FrameValues:
    """Looks a value up in a frame's own functional groups, then in the shared ones, then in the header."""

    def __init__(self, header: Any, frame: int) -> None:
        groups = [
            *header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
            *header.get("SharedFunctionalGroupsSequence", []),
        ]
        self.places = [*(item for group in groups for name in _GROUPS for item in group.get(name, ())), header]

    def __call__(self, key: str, default: Any) -> Any:
        return next((value for place in self.places if (value := place.get(key)) not in (None, "")), default)
