"""The axes, depth, white level and missing value that image files declare."""

import struct
import subprocess
import sys
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from scatgraph import InputError
from scatgraph.inputs.file_discovery import find_files, read_named_images
from scatgraph.inputs.image_decoder import convert_channels, convert_pil_image, decode_image_file
from scatgraph.inputs.preprocessing import scale_pixels
from scatgraph.spec import Input
from tests.inputs.test_images import (
    GREY,
    LUMA,
    RGB,
    RGB16,
    assert_reads_as,
    build_exif,
    build_png_chunk,
    quantize_image,
)

STACK = np.random.default_rng(0).integers(0, 65536, (2, 5, 3, 8, 12), np.uint16)
GREY12 = quantize_image(4095)[..., 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "image.tif"


def read_stack(path, channels):
    return np.array(list(decode_image_file(path, channels)))


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("imagej", [True, False])
def test_a_stack_with_tags_on_its_first_page_only(imagej, byteorder, path):
    frames = STACK[:, :, 0].reshape(10, 8, 12)
    tifffile.imwrite(path, frames, imagej=imagej, truncate=True, byteorder=byteorder)
    np.testing.assert_array_equal(read_stack(path, 1), frames[:, None])
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(OSError, match="truncated"):
        read_stack(path, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"ome": True},
        {"ome": True, "compression": "zlib"},
        {"imagej": True},
        {"imagej": True, "truncate": True},
        {},
    ],
    ids=str,
)
@pytest.mark.parametrize("axes", ["CYX", "ZCYX", "TZCYX"])
@pytest.mark.parametrize("channels", [2, 3])
def test_declared_axes(channels, axes, options, path):
    stack = STACK[:, :, :channels][(0,) * (5 - len(axes))]
    tifffile.imwrite(path, stack, photometric="minisblack", metadata={"axes": axes}, **options)
    np.testing.assert_array_equal(read_stack(path, channels), stack.reshape(-1, channels, 8, 12))
    np.testing.assert_array_equal(read_stack(path, 1), stack.reshape(-1, 1, 8, 12))
    with pytest.raises(InputError, match=f"{channels} channels, and the network takes 4"):
        read_stack(path, 4)


@pytest.mark.parametrize(
    ("axes", "ome"), [("CZYX", True), ("ZYXC", False), ("ZYXS", True), ("ZCXY", False)]
)
def test_any_axis_order(axes, ome, path):
    stored = STACK[0].transpose(["ZCYX".index(code) for code in axes.replace("S", "C")])
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(path, stored, ome=ome, photometric=photometric, metadata={"axes": axes})
    np.testing.assert_array_equal(read_stack(path, 3), STACK[0])


def test_pages_without_axes_keep_their_order(path):
    pages = [GREY, GREY[::2, ::2], GREY[::-1]]
    with tifffile.TiffWriter(path) as file:
        for page in pages:
            file.write(page, metadata=None)
    for actual, expected in zip(decode_image_file(path, 1), pages, strict=True):
        np.testing.assert_array_equal(actual[0], expected)


def test_a_pyramid_gives_its_full_resolution(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        options = {"photometric": "minisblack", "metadata": {"axes": "ZCYX"}}
        file.write(STACK[0], subifds=1, **options)
        file.write(STACK[0, ..., ::2, ::2], subfiletype=1, **options)
    np.testing.assert_array_equal(read_stack(path, 3), STACK[0])


def test_each_file_of_an_ome_series_gives_its_own_pages(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{index}.tif">urn:uuid:{index}</UUID></TiffData>'
        for index in range(2)
    )
    for index in range(2):
        description = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{index}"><Image ID="Image:0">'
            '<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="12" SizeY="8" SizeC="2" SizeZ="1"'
            f' SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(
            tmp_path / f"{index}.tif", STACK[0, 0, index], description=description, metadata=None
        )
    np.testing.assert_array_equal(read_stack(tmp_path / "1.tif", 1), STACK[0, :1, 1:2])
    with pytest.raises(InputError, match="1 of the 2 pages"):
        read_stack(tmp_path / "1.tif", 2)


@pytest.mark.parametrize(
    "options",
    [
        {"extratags": [(281, "H", 1, 4095, True)]},
        {"ome": True, "metadata": {"SignificantBits": 12}},
    ],
)
def test_a_declared_white_level(options, path):
    tifffile.imwrite(path, GREY12, **options)
    assert_reads_as(path, GREY12 / 4095)
    tifffile.imwrite(path, GREY12 * 16, **options)
    with pytest.raises(InputError, match=f"level of 4095, but holds the value {GREY12.max() * 16}"):
        read_stack(path, 1)


def test_a_maximum_that_is_a_statistic_is_no_white_level(path):
    tifffile.imwrite(path, GREY12 // 3, extratags=[(281, "H", 1, int(GREY12.max() // 3), True)])
    assert_reads_as(path, GREY12 // 3 / 65535)


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [("i2", "-9999"), ("f4", "-9999"), ("f4", "-3.4028235e+38"), ("f4", "nan"), ("u2", "0")],
)
def test_missing_pixels_are_refused(dtype, nodata, path):
    pixels, tags = (GREY12 + 1).astype(dtype), [(42113, "s", 0, nodata, True)]
    tifffile.imwrite(path, pixels, extratags=tags)
    np.testing.assert_array_equal(read_stack(path, 1)[0, 0], pixels)
    pixels[2, 3:6] = float(nodata)
    tifffile.imwrite(path, pixels, extratags=tags)
    with pytest.raises(InputError, match=r"image\.tif: 3 of its pixels are missing \(GDAL_NODATA"):
        list(read_named_images(path, Input()))
    with Image.open(path) as image, pytest.raises(InputError, match="3 of its pixels are missing"):
        convert_pil_image(image, 1)


@pytest.mark.parametrize(("planes", "colour_type"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_an_interlaced_png_keeps_sixteen_bits(planes, colour_type, path, capfd):
    pixels = quantize_image(65535, planes)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2)]
    rows = b"".join(
        b"\0" + row.astype(">u2").tobytes()
        for top, row_step, left, column_step in [*adam7, (1, 2, 0, 1)]
        for row in pixels[top::row_step, left::column_step]
    )
    header = build_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 40, 24, 16, colour_type, 0, 0, 1))
    body = build_png_chunk(b"IDAT", zlib.compress(rows)) + build_png_chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)
    assert_reads_as(path, pixels / 65535)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("codec", ["j2k", "jp2"])
@pytest.mark.parametrize(("pixels", "bit_depth"), [(RGB, 8), (GREY12, 12), (RGB16, 16)])
def test_jpeg_2000_keeps_its_depth(pixels, bit_depth, codec, path):
    options = {"codecformat": codec, "bitspersample": bit_depth, "reversible": True}
    path.write_bytes(imagecodecs.jpeg2k_encode(pixels, **options))
    assert_reads_as(path, pixels / (2**bit_depth - 1))


@pytest.mark.parametrize(
    ("name", "image_format"),
    [
        *[("a.jfif", "JPEG"), ("a.jpe", "JPEG"), ("a.btf", "TIFF"), ("a.j2k", "JPEG2000")],
        *[("a.tga", "TGA"), ("a.001", "TIFF")],
        *[("a", name) for name in ("PNG", "JPEG", "BMP", "PPM", "WEBP", "TGA")],
    ],
)
def test_no_image_in_a_directory_is_skipped(name, image_format, tmp_path):
    options = {"quality": 100, "subsampling": 0, "lossless": True, "big_tiff": True}
    Image.fromarray(RGB).save(tmp_path / name, image_format, **options)
    for index, text in enumerate(["BMW, 12 photos of the front", "P1 is blurred", "II", ""]):
        (tmp_path / f"notes{index}").write_text(text)
    assert find_files([tmp_path]) == [tmp_path / name]
    assert_reads_as(tmp_path / name, RGB / 255, tolerance=0.02)


def test_a_broken_symbolic_link_is_named(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    (tmp_path / "cats").symlink_to("unmounted")
    with pytest.raises(InputError, match="cats is a broken symbolic link to unmounted"):
        find_files([tmp_path])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("PNG", "P"), ("PNG", "RGBA"), ("PNG", "I;16"), ("JPEG", "CMYK"), ("TIFF", "I;16")],
)
def test_a_pil_image_equals_its_file(image_format, mode, channels, path):
    image = Image.fromarray(GREY12 if mode == "I;16" else quantize_image(255, 4))
    tags = build_exif(6)
    tags[281] = 4095
    image.convert(mode).save(path, image_format, exif=tags)
    (expected,) = decode_image_file(path, channels)
    assert expected.shape == (channels, 40, 24)
    with path.open("rb") as file:
        np.testing.assert_array_equal(convert_pil_image(Image.open(file), channels), expected)


def test_an_rgb_array_becomes_luma():
    luma = scale_pixels(convert_channels(np.moveaxis(RGB, -1, 0), 1), "float64")
    np.testing.assert_allclose(luma[0], RGB @ LUMA / 255)


def test_importing_leaves_pillow_unchanged():
    program = """
import warnings
from PIL import Image
limit = Image.MAX_IMAGE_PIXELS
import scatgraph.inputs.image_decoder
assert Image.MAX_IMAGE_PIXELS == limit
assert Image.DecompressionBombWarning not in [rule[2] for rule in warnings.filters]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limit", [100, 600], ids=["error", "warning"])
@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"])
def test_pillows_pixel_limit_does_not_apply(image_format, limit, path, monkeypatch):
    Image.fromarray(RGB).save(path, image_format, exif=build_exif(3))
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert_reads_as(path, expected / 255)
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_colour_photo_becomes_grey_without_a_float64_copy(path):
    Image.fromarray(RGB).resize((2000, 1500)).save(path, "JPEG")
    tracemalloc.start()
    try:
        (grey,) = decode_image_file(path, 1, "float32")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * grey.size  # 3 bytes for RGB and 4 for the result
    with Image.open(path) as image:
        np.testing.assert_allclose(
            scale_pixels(grey[0], "float64"), np.asarray(image) @ LUMA / 255, rtol=1e-7
        )
