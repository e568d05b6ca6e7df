"""Decoding of image files, compared with the pixels that were encoded."""

import struct
import unicodedata
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import scatgraph
from scatgraph.inputs.file_discovery import find_files
from scatgraph.inputs.image_decoder import decode_image_file
from scatgraph.inputs.preprocessing import scale_pixels
from scatgraph.learn.task_data import DataSource, read_training_examples
from tests.support import compile_scattering, compute_relative_error, generate_natural_image

SMOOTH = np.dstack(
    [generate_natural_image((24, 40), slope=2, seed=seed) for seed in range(4)]
).astype(float)
LUMA = [0.299, 0.587, 0.114]
HALF_LEVEL_16 = 0.5 / 65535  # converted 16-bit samples are rounded to 16 bits


def quantize_image(white_level, planes=3):
    return np.rint(SMOOTH[..., :planes] * white_level).astype(
        np.uint8 if white_level < 256 else np.uint16
    )


RGB, RGB16 = quantize_image(255), quantize_image(65535)
GREY, GREY16 = RGB[..., 0], RGB16[..., 0]


def read_pages(path, channels):
    """Return each page as (height, width, channels), scaled as the network's input."""
    return [
        np.moveaxis(scale_pixels(page, "float64"), 0, -1)
        for page in decode_image_file(path, channels)
    ]


def assert_reads_as(path, expected, tolerance=1e-12):
    expected = np.atleast_3d(expected)
    (actual,) = read_pages(path, expected.shape[-1])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def build_png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def encode_png16(pixels, before=b"", after=b"", size=None):
    height, width, planes = np.atleast_3d(pixels).shape
    colour = {1: 0, 2: 4, 3: 2, 4: 6}[planes]
    header = build_png_chunk(
        b"IHDR", struct.pack(">IIBBBBB", *(size or (width, height)), 16, colour, 0, 0, 0)
    )
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + before
        + build_png_chunk(b"IDAT", rows)
        + after
        + build_png_chunk(b"IEND", b"")
    )


def build_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a pícture.JPG"


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "PPM", "WEBP"])
@pytest.mark.parametrize("pixels", [RGB, GREY, GREY > 128], ids=["rgb", "grey", "one bit"])
def test_lossless_formats_under_any_name(kind, pixels, path):
    Image.fromarray(pixels).save(path, kind, lossless=True)
    assert_reads_as(path, pixels / pixels.max())


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(("kind", "options"), [("JPEG", {}), ("TIFF", {"compression": "jpeg"})])
def test_jpeg(mode, kind, options, path):
    pixels = GREY if mode == "L" else RGB
    Image.fromarray(pixels).convert(mode).save(path, kind, quality=100, subsampling=0, **options)
    assert_reads_as(path, pixels / 255, tolerance=0.02)


def test_jpeg_in_a_tiff_as_luma_and_chroma(path):
    tifffile.imwrite(path, RGB, compression="jpeg", compressionargs={"level": 100})
    assert_reads_as(path, RGB / 255, tolerance=0.08)


def test_colour_becomes_grey_and_grey_is_repeated(path):
    Image.fromarray(RGB).save(path, "PNG")
    assert_reads_as(path, RGB @ LUMA / 255)
    with pytest.raises(scatgraph.InputError, match="3 channels, and the network takes 2"):
        read_pages(path, 2)
    Image.fromarray(GREY).save(path, "PNG")
    assert_reads_as(path, np.dstack([GREY] * 3) / 255)


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
def test_png_keeps_sixteen_bits(planes, path):
    path.write_bytes(encode_png16(quantize_image(65535, planes)))
    assert_reads_as(path, quantize_image(65535, planes) / 65535)


def test_the_same_image_gives_the_same_features_at_any_depth(path):
    compiled_network, wide = (
        compile_scattering(RGB.shape[:2], channels=3),
        RGB.astype(np.uint16) * 257,
    )
    expected = compiled_network(np.moveaxis(RGB, -1, 0))
    for save in (
        lambda: path.write_bytes(encode_png16(wide)),
        lambda: path.write_bytes(b"P6 40 24 65535\n" + wide.astype(">u2").tobytes()),
        lambda: tifffile.imwrite(path, wide),
        lambda: tifffile.imwrite(path, RGB / 255, photometric="rgb"),
    ):
        save()
        assert (
            compute_relative_error(compiled_network(list(decode_image_file(path, 3))), expected)
            < 1e-6
        )


@pytest.mark.parametrize("white_level", [1, 15, 100, 255, 256, 1023, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_with_any_maximum(magic, white_level, path):
    pixels = quantize_image(white_level, 3 if magic in ("P3", "P6") else 1)
    body = pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()
    if magic in ("P2", "P3"):
        body = " ".join(map(str, pixels.flat)).encode()
    path.write_bytes(f"{magic}\n# a note\n40 24\n{white_level}\n".encode() + body)
    assert_reads_as(path, pixels / white_level)


@pytest.mark.parametrize("compression", [None, "lzw", "deflate", "packbits"])
@pytest.mark.parametrize("pixels", [GREY16, RGB16, SMOOTH[..., 0].astype("f4") * 9 - 4])
def test_tiff_keeps_its_type(pixels, compression, path):
    tifffile.imwrite(path, pixels, compression=compression, byteorder=">")
    assert_reads_as(path, pixels / (65535 if pixels.dtype.kind == "u" else 1))


@pytest.mark.parametrize("bits", [1, 4, 8, 12, 16])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_grey_tiff_of_any_depth(bits, photometric, path):
    white_level = 2**bits - 1
    pixels = quantize_image(white_level)[..., 0]
    stored = pixels if photometric == "minisblack" else white_level - pixels
    stored = stored.astype(bool) if bits == 1 else stored
    tifffile.imwrite(path, stored, bitspersample=bits, photometric=photometric)
    assert_reads_as(path, pixels / white_level)


@pytest.mark.parametrize("compression", ["group3", "group4"])
def test_fax_compression(compression, path):
    Image.fromarray(GREY > 128).save(path, "TIFF", compression=compression)
    assert_reads_as(path, GREY > 128)


@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_tiff_with_many_bands(layout, path):
    bands = np.dstack([RGB16, RGB16[::-1]])
    stored = bands if layout == "contig" else np.moveaxis(bands, -1, 0)
    tifffile.imwrite(path, stored, photometric="minisblack", planarconfig=layout)
    assert_reads_as(path, bands / 65535)


@pytest.mark.parametrize("white_level", [255, 65535])
def test_cmyk_tiff(white_level, path):
    inks = quantize_image(white_level, 4)
    tifffile.imwrite(path, inks, photometric="separated")
    assert_reads_as(path, (1 - inks[..., :3] / white_level) * (1 - inks[..., 3:] / white_level))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "GIF"])
def test_a_palette_gives_its_colours(kind, path):
    palette, indices = RGB[0, :16], GREY // 16
    pil_image = Image.fromarray(indices)
    pil_image.putpalette(palette.tobytes())
    pil_image.save(path, kind)
    assert_reads_as(path, palette[indices] / 255)
    if kind in ("PNG", "GIF"):
        pil_image.save(path, kind, transparency=7)
        assert_reads_as(path, np.where(indices[..., None] == 7, 1, palette[indices] / 255))


def composite_on_white(pixels):
    values = pixels / np.iinfo(pixels.dtype).max
    return values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]


@pytest.mark.parametrize("planes", [2, 4])
def test_transparency_is_composited_on_white(planes, path):
    for kind in ("PNG", "TIFF"):
        Image.fromarray(quantize_image(255, planes)).save(path, kind)
        assert_reads_as(path, composite_on_white(quantize_image(255, planes)))
    path.write_bytes(encode_png16(quantize_image(65535, planes)))
    assert_reads_as(path, composite_on_white(quantize_image(65535, planes)), HALF_LEVEL_16)


def test_premultiplied_transparency(path):
    colours, opacity = SMOOTH[..., :3] * SMOOTH[..., 3:], SMOOTH[..., 3:]
    stored = np.dstack([colours, opacity])
    tifffile.imwrite(path, stored, photometric="rgb", extrasamples=["assocalpha"])
    assert_reads_as(path, colours + 1 - opacity)


def test_one_transparent_level_in_sixteen_bits(path):
    transparent_level = GREY16[3, 4]
    path.write_bytes(
        encode_png16(GREY16, before=build_png_chunk(b"tRNS", struct.pack(">H", transparent_level)))
    )
    assert_reads_as(path, np.where(transparent_level == GREY16, 1, GREY16 / 65535))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied(orientation, path):
    indices = Image.fromarray(np.arange(GREY.size, dtype=np.int32).reshape(GREY.shape))
    indices.info["exif"] = build_exif(orientation).tobytes()
    upright = np.asarray(ImageOps.exif_transpose(indices))

    def assert_upright(stored, tolerance=1e-12):
        assert_reads_as(path, stored.reshape(GREY.size, -1)[upright], tolerance)

    for kind, mode in [("PNG", "L"), ("WEBP", "L"), ("JPEG", "L"), ("TIFF", "L"), ("TIFF", "P")]:
        pil_image = Image.fromarray(GREY).convert(mode)
        pil_image.save(path, kind, exif=build_exif(orientation), lossless=True, quality=100)
        assert_upright(GREY / 255, 0.01)
    tag = build_png_chunk(b"eXIf", build_exif(orientation).tobytes().removeprefix(b"Exif\0\0"))
    for pixels, position in [(GREY16, "before"), (RGB16, "before"), (RGB16, "after")]:
        path.write_bytes(encode_png16(pixels, **{position: tag}))
        assert_upright(pixels / 65535)
    for pixels, white_level in [(RGB16, 65535), (SMOOTH[..., 0], 1)]:
        tifffile.imwrite(path, pixels, extratags=[(0x0112, "H", 1, orientation)])
        assert_upright(pixels / white_level)


def test_pages_are_read_and_previews_are_skipped(path):
    with tifffile.TiffWriter(path) as file:
        file.write(GREY16)
        file.write(GREY[::4, ::4], subfiletype=1)
        file.write(GREY.T, colormap=np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1)))
    first, second = read_pages(path, 1)
    np.testing.assert_allclose(first[..., 0], GREY16 / 65535)
    np.testing.assert_allclose(second[..., 0], GREY.T / 255)


def test_decoding_on_many_threads(tmp_path):
    paths = [tmp_path / str(shift) for shift in range(32)]
    for shift, path in enumerate(paths):
        pixels = np.roll(RGB16, shift, axis=1)
        if shift % 2:
            path.write_bytes(encode_png16(pixels))
        else:
            tifffile.imwrite(path, pixels, compression="lzw")
    with ThreadPoolExecutor(8) as pool:
        for shift, (page,) in enumerate(pool.map(read_pages, paths, [3] * 32)):
            np.testing.assert_array_equal(page, np.roll(RGB16, shift, axis=1) / 65535)


def read_dataset(directory):
    return read_training_examples(scatgraph.Spec(layers=[{"op": "nearest"}]), DataSource(directory))


@pytest.fixture
def class_image_path(tmp_path):
    (tmp_path / "class").mkdir()
    return tmp_path / "class" / "bad.png"


WRITERS = {
    **{
        kind: lambda path, kind=kind: Image.fromarray(RGB).save(path, kind, quality=100)
        for kind in ("PNG", "JPEG", "BMP", "PPM", "WEBP", "GIF")
    },
    "deep png": lambda path: path.write_bytes(encode_png16(RGB16)),
    "deep pgm": lambda path: path.write_bytes(b"P5 40 24 4095\n" + bytes(2 * GREY.size)),
    "text pgm": lambda path: path.write_bytes(b"P2 40 24 9\n" + b"1 " * GREY.size),
    **{
        f"{kind} tiff": lambda path, kind=kind: tifffile.imwrite(path, RGB, compression=kind)
        for kind in (None, "lzw", "jpeg")
    },
    "pages": lambda path: tifffile.imwrite(path, np.array([GREY] * 5), photometric="minisblack"),
    "tags last": lambda path: Image.fromarray(RGB).save(path, "TIFF", compression="tiff_lzw"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_truncated_image_is_named(kind, class_image_path, tmp_path):
    WRITERS[kind](class_image_path)
    assert read_dataset(tmp_path).images[0].shape == (1, *GREY.shape)
    content = class_image_path.read_bytes()
    for fraction in (0, 0.01, 0.5, 0.9):
        class_image_path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(scatgraph.InputError, match=r"bad\.png cannot be read"):
            read_dataset(tmp_path)


@pytest.mark.parametrize("side", [16385, 20_000, 1_000_000])
@pytest.mark.parametrize("kind", ["png", "pgm", "tiff"])
def test_a_huge_declared_size_is_refused_before_decoding(kind, side, class_image_path, tmp_path):
    if kind == "tiff":
        tifffile.imwrite(class_image_path, GREY)
        with tifffile.TiffFile(class_image_path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages[0].tags[tag].overwrite(side)
    else:
        header = f"P5 {side} {side} 255\n".encode()
        class_image_path.write_bytes(
            encode_png16(GREY16, size=(side, side)) if kind == "png" else header
        )
    with pytest.raises(scatgraph.InputError, match=r"bad\.png: .*16384 pixels a side; shrink"):
        read_dataset(tmp_path)


def test_the_largest_image_is_read(path):
    Image.new("1", (16384, 16384), 1).save(path, "PNG", compress_level=1)
    (page,) = decode_image_file(path, 1)
    assert (page.shape, page.min()) == ((1, 16384, 16384), 255)


def test_class_directories_with_unicode_names_and_unrelated_files(tmp_path):
    classes = ("café crème", "thé")
    for form in ("NFC", "NFD"):
        for name in classes:
            directory = tmp_path / form / unicodedata.normalize(form, name)
            directory.mkdir(parents=True)
            Image.fromarray(GREY).save(directory / "Été 1.PNG")
            for unrelated_name in (
                ".DS_Store",
                "._Été 1.PNG",
                "Thumbs.db",
                "notes.txt",
                "../desktop.ini",
            ):
                (directory / unrelated_name).write_text("junk")
        (tmp_path / form / "__MACOSX").mkdir()
    both = read_dataset(tmp_path / "NFC").concatenate(read_dataset(tmp_path / "NFD"))
    assert (both.classes, both.labels.tolist()) == (classes, [0, 1, 0, 1])


def test_an_unsupported_image_is_not_skipped(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    (tmp_path / "b.HEIC").write_text("a phone's photo")
    with pytest.raises(scatgraph.InputError, match=r"b\.HEIC is an image in a format"):
        find_files([tmp_path])
    Image.fromarray(GREY).save(tmp_path / "b.JPG")
    assert [file.name for file in find_files([tmp_path])] == ["a.png", "b.JPG"]
