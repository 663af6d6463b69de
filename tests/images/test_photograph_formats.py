"""Photographs as people have them. Each must read as the picture that was saved."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from pareflow.images.folders import find_photographs
from pareflow.images.loading import UnreadableError, read_photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import draw_from_folder

CORNERS = np.array([[[220, 40, 40], [40, 200, 60]], [[50, 60, 210], [230, 220, 90]]], np.uint8)
PICTURE = Image.fromarray(cv2.resize(CORNERS, (96, 64)))
FORMATS = ["jpg", "png", "webp", "bmp", "tiff"]


def assert_shows(file, expected):
    actual = read_photograph(file)[..., ::-1]
    assert actual.shape == (64, 96, 3)
    assert np.abs(actual - np.asarray(expected.convert("RGB"), float)).mean() < 3


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, suffix) for mode in ("RGB", "L") for suffix in FORMATS),
        *(("RGBA", suffix) for suffix in FORMATS[1:]),
        *(("P", suffix) for suffix in ("png", "bmp", "tiff")),
        *(("CMYK", suffix) for suffix in ("jpg", "tiff")),
        *(("LA", suffix) for suffix in ("png", "tiff")),
    ],
)
def test_each_mode_in_each_format(tmp_path, mode, suffix):
    image = PICTURE.convert(mode)
    if "A" in mode:
        image.putalpha(128)
    image.save(file := tmp_path / f"照片 1.{suffix.upper()}")
    assert_shows(file, image)


@pytest.mark.parametrize("suffix", ["heic", "avif", "gif", "jp2"])
def test_what_phones_and_the_web_save_is_found_and_read_whole(tmp_path, suffix):
    PICTURE.save(file := tmp_path / f"a.{suffix}", quality=95)
    assert_shows(file, PICTURE.quantize() if suffix == "gif" else PICTURE)
    assert find_photographs(tmp_path) == [file.name]
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    with pytest.raises(UnreadableError):
        read_photograph(file)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_16_bits_are_scaled_and_not_clipped(tmp_path, suffix, mode):
    deep = np.asarray(PICTURE.convert(mode), np.uint16) * 257
    cv2.imwrite(file := tmp_path / f"deep.{suffix}", deep[..., ::-1] if mode == "RGB" else deep)
    assert_shows(file, PICTURE.convert(mode))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic", "avif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (8, "ROTATE_270"),
    ],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_turned_photograph_is_read_upright(tmp_path, suffix, orientation, stored, mode):
    exif, picture = Image.Exif(), PICTURE.convert(mode)
    exif[0x0112] = orientation
    turned = picture.transpose(Image.Transpose[stored])
    turned.save(file := tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert_shows(file, picture)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("share", [0, 0.1, 0.8])
def test_a_truncated_file_is_never_filled_in(tmp_path, suffix, share):
    noise = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    Image.fromarray(noise).save(file := tmp_path / f"a.{suffix}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(UnreadableError, match="not a readable photograph"):
        read_photograph(file)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_by_the_header(tmp_path, side):
    PICTURE.save(file := tmp_path / "huge.png")
    content = bytearray(file.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    file.write_bytes(content)
    with pytest.raises(UnreadableError, match="over 150 million pixels"):
        read_photograph(file)


def test_stray_files_are_passed_over_and_unreadable_ones_named(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    PICTURE.save(folder / "Ünï code.JPEG")
    for name in (".DS_Store", "._Ünï code.JPEG", "Thumbs.db", "notes.txt", "empty.png"):
        (folder / name).touch()
    crops = draw_from_folder(folder, tmp_path / "crops", Preprocessing(), 10)
    assert (crops.names, crops.unreadable) == (["Ünï code.JPEG"], ["empty.png"])


def test_whatever_looks_like_a_photograph_is_read_or_named(tmp_path, caplog):
    (folder := tmp_path / "photos").mkdir()
    PICTURE.save(folder / "download", "JPEG")
    PICTURE.rotate(180).save(folder / "post.jpg_large", "PNG")
    PICTURE.resize((8, 8)).save(folder / "raw.NEF", "TIFF")  # as its preview is
    (folder / "new.jxl").write_bytes(b"\xff\x0a")
    (folder / "README").write_text("P1 is the first person")
    crops = draw_from_folder(folder, tmp_path / "crops", Preprocessing(), 10)
    assert sorted(crops.names) == ["download", "post.jpg_large"]
    assert (sorted(crops.unreadable), crops.available) == (["new.jxl", "raw.NEF"], 4)
    assert "raw.NEF is in a format that is not read" in caplog.text
