import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from adawarp_monai.io.photographs import list_photographs, mask_names, read_mask, read_photograph
from tests.helpers import texture

RGB = np.stack([255 * texture((30, 40), seed, 6) for seed in range(3)], axis=-1).astype(np.uint8)
GREY = np.repeat(RGB[..., :1], 3, axis=-1)
STORED_AS = {  # the EXIF standard's table: how an upright picture lies in the file
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize(
    ("name", "picture", "expected", "tolerance"),
    [
        ("rgb.JPG", Image.fromarray(RGB), RGB, 4),
        ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK"), RGB, 4),
        ("palette.png", Image.fromarray(RGB).quantize(), RGB, 6),
        ("alpha.png", Image.fromarray(np.dstack([RGB, np.full((30, 40), 90, np.uint8)])), RGB, 0),
        ("grey.png", Image.fromarray(GREY[..., 0]), GREY, 0),
        ("grey_alpha.png", Image.fromarray(GREY[..., 0]).convert("LA"), GREY, 0),
        ("16_bits.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY, 0),
        ("12_bits.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 16), GREY, 0),
    ],
)
def test_every_colour_mode_reads_as_rgb(tmp_path, name, picture, expected, tolerance):
    picture.save(tmp_path / name, quality=95)
    image, size = read_photograph(tmp_path / name)
    assert size == (40, 30)
    assert np.abs(np.asarray(image, float) - expected).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_exif_rotation_is_undone(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(STORED_AS[orientation](RGB)).save(tmp_path / f"a.{suffix}", exif=exif, quality=95)
    image, size = read_photograph(tmp_path / f"a.{suffix}")
    assert size == (40, 30)
    assert np.abs(np.asarray(image, float) - RGB).mean() < 4


def test_what_lies_under_transparent_pixels_does_not_matter(tmp_path):
    for value in (0, 255):
        pixels = np.dstack([RGB, np.full((30, 40), 255, np.uint8)])
        pixels[:5] = value, value, value, 0
        Image.fromarray(pixels).save(tmp_path / f"{value}.png")
    assert read_photograph(tmp_path / "0.png")[0].tobytes() == read_photograph(tmp_path / "255.png")[0].tobytes()


def test_a_large_jpeg_is_decoded_small_but_keeps_its_size(tmp_path):
    Image.fromarray(RGB).resize((1600, 1200)).save(tmp_path / "a.jpg")
    image, size = read_photograph(tmp_path / "a.jpg", 200)
    assert (image.size, size) == ((400, 300), (1600, 1200))


def test_masks_read_alike_however_they_are_saved(tmp_path):
    truth = RGB[..., 0] > 128
    ones = truth.astype(np.uint8)
    palette = Image.fromarray(1 - ones)
    palette.putpalette([255, 0, 0, 0, 0, 0])
    forms = [*map(Image.fromarray, (truth, ones, 255 * ones, np.dstack([255 * ones] * 3), ones * np.uint16(65535)))]
    for picture in [*forms, palette]:
        picture.save(tmp_path / "mask.png")
        np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), 255 * ones)


def png_claiming(side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "neither JPEG nor PNG"),
        (png_claiming(50), "truncated"),
        (png_claiming(10_000), "over 67,108,864 pixels"),
        (png_claiming(60_000), "over 67,108,864 pixels"),
    ],
)
def test_bad_files_are_named(tmp_path, content, cause):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(ValueError, match=rf"bad\.png.*{cause}"):
        read_photograph(tmp_path / "bad.png")


def test_listing_takes_any_letter_case_and_mentions_other_pictures(tmp_path, caplog):
    for name in ("b.JPEG", "a.Png", "._a.png", "LICENSE.txt", "c.tif"):
        (tmp_path / name).touch()
    (tmp_path / "folder.jpg").mkdir()
    assert [path.name for path in list_photographs(tmp_path)] == ["a.Png", "b.JPEG"]
    assert "c.tif" in caplog.text


@settings(derandomize=True, deadline=None)
@given(st.lists(st.from_regex(r"[aAb](\.jpg|\.png){1,3}", fullmatch=True), unique_by=str.casefold))
def test_no_two_masks_share_a_name(names):
    masks = mask_names([Path(name) for name in [*names, "alone.1.JPG"]])
    assert masks[-1] == "alone.1.png"
    assert len({mask.casefold() for mask in masks}) == len(masks)
