import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.cines import read_cine, write_cine
from adawarp_monai.io.images import read_image
from adawarp_monai.io.labels import read_labels, structure_files
from tests.io.samples import (
    dataset,
    lps_centres,
    ramp,
    ras_affine,
    voxels,
    write_dicom,
    write_dose,
    write_series,
    write_structures,
)

PLANE = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}


def test_a_ct_beside_a_dose_structures_and_other_files(tmp_path):
    write_dose(tmp_path / "dose.dcm")
    write_structures(tmp_path / "rs.dcm", {"a": [(4.5, 2)]})
    (tmp_path / "notes.txt").write_text("notes")
    image = read_image(write_series(tmp_path))
    assert (image.grid.shape, image.array.dtype) == ((24, 20, 5), np.int16)
    np.testing.assert_array_equal(image.array, ramp(lps_centres(image.grid)))


@pytest.mark.parametrize(("heights", "tilt"), [((0, 2, 4, 6, 8), 0.5), ((0, 1, 2, 5, 8), 0)])
def test_tilted_and_uneven_slices_are_placed_truly(tmp_path, heights, tilt):
    with pytest.warns(UserWarning, match="tilted or unevenly spaced"):
        image = read_image(write_series(tmp_path, heights, tilt))
    np.testing.assert_allclose(image.array[:, 3:-3], ramp(lps_centres(image.grid))[:, 3:-3], atol=1e-3)


def test_missing_slices_several_series_and_damage_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"slices are missing.*4 mm apart"):
        read_image(write_series(tmp_path / "gap", (0, 2, 6, 8)))
    with pytest.raises(ValueError, match=r"several series: 1 CT.*; 2 CT"):
        read_image(write_series(write_series(tmp_path / "two"), series=2))
    last = write_series(tmp_path / "cut") / "s1_6"
    for size in (900, 400):
        last.write_bytes(last.read_bytes()[:size])
        with pytest.raises(ValueError, match=r"s1_6.*truncated"):
            read_image(last.parent)
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="no DICOM image"):
        read_image(tmp_path / "empty")


def test_compressed_slices(tmp_path):
    truth = sitk.GetImageFromArray(np.arange(-60, 60, dtype=np.int16).reshape(10, 12))
    sitk.WriteImage(truth, str(tmp_path / "a.dcm"), useCompression=True, compressor="JPEG")
    data = pydicom.dcmread(tmp_path / "a.dcm")
    assert data.file_meta.TransferSyntaxUID.is_compressed
    data.RescaleSlope, data.RescaleIntercept = 2, -1000
    data.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_image(tmp_path / "a.dcm").array[..., 0], voxels(truth) * 2 - 1000)


@pytest.mark.filterwarnings("ignore:The slices")
@pytest.mark.parametrize("offsets", [(0, 3, 6, 9), (0, -3, -6), (0, 2, 4, 10)])
def test_dose_is_in_gray(tmp_path, offsets):
    dose = read_image(write_dose(tmp_path / "dose.dcm", offsets))
    np.testing.assert_allclose(dose.array, ramp(lps_centres(dose.grid)) / 100, atol=1e-5)
    with pytest.raises(ValueError, match="relative"):
        read_image(write_dose(tmp_path / "dose.dcm", offsets, "RELATIVE"))


def test_structures_overlap_and_keep_their_holes(tmp_path):
    ct = read_image(write_series(tmp_path))
    squares = {"ring": [(half, z) for half in (8.5, 2.5) for z in (2, 4)], "core": [(4.5, 4), (4.5, 6)], "none": []}
    path = write_structures(tmp_path / "rs.dcm", squares)
    turned = Grid((11, 30, 30), np.array([[0, 1, 0.01, -15], [0, 0, 1, -15], [1, 0.1, 0, -1.27], [0, 0, 0, 1]]))
    for reference in (ct, Image(np.zeros(turned.shape), turned)):
        labels, lps = read_labels(path, reference), lps_centres(reference.grid)
        radius, z = np.abs(lps[..., :2]).max(axis=-1), lps[..., 2]
        assert labels.structures and list(labels.maps) == ["ring", "core"]
        np.testing.assert_array_equal(labels.maps["ring"].array, (abs(radius - 5.5) < 3) & (abs(z - 3) < 2))
        np.testing.assert_array_equal(labels.maps["core"].array, (radius < 4.5) & (abs(z - 5) < 2))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"rs\.dcm"):
        read_labels(path, ct)


def test_structure_names_become_safe_and_distinct_files():
    files = structure_files(["../PTV 70/2", "Lung", "LUNG", "", "CON"])
    assert files == ["_PTV 70_2.nii.gz", "Lung.nii.gz", "LUNG_2.nii.gz", "structure.nii.gz", "CON_.nii.gz"]


def export_cine(folder, layout, series=1):
    """Three slices of four frames, stored out of order. A pixel holds ten times its slice plus its frame."""
    order = [(z, t) for t in (2, 0, 3, 1) for z in (1, 0, 2)]
    pixels = [np.full((6, 8), 10 * z + t) for z, t in order]
    if layout == "enhanced":
        groups = [
            dataset(
                PlanePositionSequence=[dataset(ImagePositionPatient=[0, 0, 8 * z])],
                CardiacSynchronizationSequence=[dataset(NominalCardiacTriggerDelayTime=40.0 * t)],
            )
            for z, t in order
        ]
        shared = dataset(
            PlaneOrientationSequence=[dataset(**PLANE)], PixelMeasuresSequence=[dataset(PixelSpacing=[2, 2])]
        )
        sequences = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": [shared]}
        return write_dicom(folder / "cine.dcm", pixels, series, **sequences)
    for n, (z, t) in enumerate(order):
        values = {"ImagePositionPatient": [0, 0, 8 * z], "PixelSpacing": [2, 2], "TriggerTime": 40 * t + z, **PLANE}
        write_dicom(folder / f"{series}_{n}.dcm", pixels[n], series + z * (layout == "by slice"), **values)
    return folder


@pytest.mark.parametrize("layout", ["one series", "by slice", "enhanced"])
def test_cines_come_in_trigger_order(tmp_path, layout):
    frames = read_cine(export_cine(tmp_path / "dicom", layout))
    write_cine(tmp_path / "cine.nii.gz", frames)
    written = nib.load(tmp_path / "cine.nii.gz")
    np.testing.assert_array_equal(written.dataobj[0, 0], 10 * np.arange(3)[:, None] + np.arange(4))
    np.testing.assert_allclose(written.affine, np.diag([-2, -2, 8, 1]))
    np.testing.assert_array_equal(read_cine(tmp_path / "cine.nii.gz")[2].array, frames[2].array)


def test_choosing_among_cines(tmp_path):
    export_cine(export_cine(tmp_path, "one series"), "by slice", series=5)
    with pytest.raises(ValueError, match=r"several cines.*--series"):
        read_cine(tmp_path)
    assert [read_cine(tmp_path, series)[0].grid.shape[2] for series in (1, "6", "5,6")] == [3, 3, 2]
    (tmp_path / "1_3.dcm").unlink()
    with pytest.raises(ValueError, match="frames are missing"):
        read_cine(tmp_path, 1)


@pytest.mark.parametrize("folder", ["torchio/dicom", "dcm_qa_sag/gre_5slices"])
def test_real_series_agree_with_itk(real_data, folder):
    path = real_data / "formats" / folder
    image, truth = read_image(path), sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)))
    np.testing.assert_array_equal(image.array, voxels(truth))
    np.testing.assert_allclose(image.grid.affine, ras_affine(truth), atol=1e-3)


def test_a_real_cine_lies_on_its_labels(real_data):
    frames = read_cine(real_data / "formats/cine_dicom")
    labels = read_image(real_data / "formats/cine_dicom_labels/ED_lv.nii.gz")
    np.testing.assert_allclose(frames[2].grid.canonical().affine, labels.grid.canonical().affine, atol=0.01)
    assert len(frames) == 3
