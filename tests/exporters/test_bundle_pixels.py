"""Each bundle decodes an image file to the pixels that scatgraph reads, or rejects it."""

import copy
import json
import struct
import sys

import imagecodecs
import numpy as np
import onnx
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

import scatgraph
from tests.exporters.export_bundles import (
    check_output,
    encode_base64,
    export_bundle,
    find_executable,
    open_page,
)
from tests.support import generate_gratings, generate_natural_image, make_scattering_spec

WHITE_LEVEL = 255
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><a tiff:Orientation="8"/></x:xmpmeta>'
# A file name starts with the initials of the bundles that read it: web, node, openvino.
# Each script reports, for each file, the model's output or the error message.
WEB_SCRIPT = """(contents) => Promise.all(contents.map((content) =>
  runOnFile(new Blob([Uint8Array.fromBase64(content)]))
    .then(({ outputs }) => [...Object.values(outputs)[0].data], (error) => error.message)))"""
NODE_SCRIPT = """import { runOnFile } from "./network.js";
console.log(JSON.stringify(await Array.fromAsync(process.argv.slice(1), (path) =>
  runOnFile(path).then((outputs) => [...Object.values(outputs)[0].data],
    (error) => error.message))));"""
OPENVINO_SCRIPT = """
import json, pathlib, sys, run
network, results = run.Network(), []
for path in map(pathlib.Path, sys.argv[1:]):
    try:
        (output,) = next(run.run_on_files(network, [path])).values()
        results.append(output.ravel().tolist())
    except ValueError as error:
        results.append(str(error))
print(json.dumps(results))
"""
# scatgraph rounds these files to 16 bits after compositing, and the prologue graph does not.
ROUNDED_FILES = {"no-alpha.tif", "no-2_channels16.png", "no-4_channels16.png"}
SCALE_CONVERSIONS = {
    "floats in 0..255": lambda values: 255 * values,
    "uint8": lambda values: np.uint8(255 * values),
    "12 bits in uint16": lambda values: np.uint16(4095 * values),
    "uint16": lambda values: np.uint16(65535 * values),
}


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def create_png_text(keyword, text):
    info = PngImagePlugin.PngInfo()
    (info.add_itxt if keyword.startswith("XML") else info.add_text)(keyword, text, zip=True)
    return info


def write_pillow_files(directory, samples):
    rgba = Image.fromarray(np.uint8(255 * samples))
    rgb = rgba.convert("RGB")
    grey, palette = rgb.convert("L"), rgb.quantize(16)
    grey16 = Image.fromarray(np.uint16(65535 * samples[..., 0]))
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]  # applying it would swap the two
    raw_exif = "\nexif\n0\n" + create_exif(6).tobytes().hex()
    frames = {"save_all": True, "append_images": [rgb.rotate(180)]}
    files = {
        **{f"wno-exif{n}.jpg": (rgb, {"exif": create_exif(n)}) for n in range(1, 9)},
        "wno-xmp.jpg": (rgb, {"xmp": XMP.encode()}),
        "wno-exif_and_xmp.jpg": (rgb, {"exif": create_exif(3), "xmp": XMP.encode()}),
        "wno-progressive_grey.jpg": (grey, {"progressive": True}),
        "wno-previews.mpo": (rgb, frames),
        "wno-rgb.png": (rgb, {}),
        "wno-large.png": (rgb.resize((301, 170)), {}),
        "wno-small.png": (rgb.resize((7, 9)), {}),
        "wno-bilevel.png": (grey.convert("1"), {}),
        "wno-alpha.png": (rgba, {}),
        "wno-grey_alpha.png": (rgba.convert("LA"), {}),
        "wno-colour_key.png": (grey, {"transparency": grey.getpixel((9, 9))}),
        "no-colour_key16.png": (grey16, {"transparency": grey16.getpixel((9, 9))}),
        "wno-palette.png": (palette, {"transparency": 3}),
        "wno-profile.png": (rgb, {"icc_profile": bytes(profile)}),
        "wno-exif.png": (rgb, {"exif": create_exif(6)}),
        "wno-xmp.png": (rgb, {"pnginfo": create_png_text("XML:com.adobe.xmp", XMP)}),
        "wno-raw_exif.png": (rgb, {"pnginfo": create_png_text("Raw profile type exif", raw_exif)}),
        "wno-lossless.webp": (rgba, {"lossless": True}),
        "wno-exif.webp": (rgb, {"exif": create_exif(6)}),
        "wno-xmp.webp": (rgb, {"xmp": XMP.encode()}),
        "wno-palette.gif": (palette, {"transparency": 3}),
        "wo-rgb.bmp": (rgb, {}),
        "o-alpha.bmp": (rgba, {}),
        "o-cmyk.jpg": (rgb.convert("CMYK"), {}),
        "o-rgb.ppm": (rgb, {}),
        "-rgb.avif": (rgb, {}),
        "o-rgb.tga": (rgb, {}),
        "no-palette.tif": (palette, {}),
        "no-bilevel.tif": (grey.convert("1"), {"compression": "group4"}),
        "-cmyk.tif": (rgb.convert("CMYK"), {}),
        "-rgb.jp2": (rgb, {}),
        **{f"-frames.{suffix}": (rgb, frames) for suffix in ("gif", "png", "webp", "tif")},
    }
    for name, (image, options) in files.items():
        # Pillow leaves encoder settings on the images that it saves.
        image.copy().save(directory / name, **copy.deepcopy(options))


def write_high_depth_files(directory, samples):
    rgba = np.uint16(65535 * samples)
    rgb, grey = rgba[..., :3].copy(), rgba[..., 0].copy()
    ome_xml = '<OME><Image><Pixels SignificantBits="12"/></Image></OME>'
    tiff_files = {
        "no-grey": (grey, {"byteorder": ">", "bigtiff": True}),
        "no-rgb": (rgb, {"compression": "lzw"}),
        "no-planar": (np.moveaxis(rgb, -1, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        "no-alpha": (rgba, {"extrasamples": ["unassalpha"]}),
        "no-jpeg": (np.uint8(rgb >> 8), {"compression": "jpeg"}),
        "no-min_is_white": (grey, {"photometric": "miniswhite"}),
        "no-min_is_white8": (np.uint8(grey >> 8), {"photometric": "miniswhite"}),
        "no-orientation": (grey, {"extratags": [(274, "H", 1, 6)]}),
        "no-full_white_level": (grey, {"extratags": [(281, "H", 1, 65535)]}),
        "o-packed12": (grey >> 4, {"bitspersample": 12}),
        "-white_level": (grey >> 4, {"extratags": [(281, "H", 1, 4095)]}),
        "-significant_bits": (grey >> 4, {"description": ome_xml, "metadata": None}),
        "-missing_value": (grey, {"extratags": [(42113, "s", 0, "0")]}),
        "-premultiplied": (rgba, {"extrasamples": ["assocalpha"]}),
        "-extra_band": (rgba, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        "-imagej_stack": (np.stack([grey] * 5), {"imagej": True, "truncate": True}),
        "-palette16": (np.uint8(grey >> 8), {"colormap": rgb.ravel()[:768].reshape(3, 256)}),
        "-signed": (np.int16(grey >> 1), {}),
        "-float": (np.float32(samples[..., 0]), {}),
    }
    for name, (array, options) in tiff_files.items():
        tifffile.imwrite(directory / f"{name}.tif", array, **options)
    for array in (grey, rgba[..., :2].copy(), rgb, rgba):
        name = f"no-{np.atleast_3d(array).shape[2]}_channels16.png"
        (directory / name).write_bytes(imagecodecs.png_encode(array))
    (directory / "-white_level.pgm").write_bytes(b"P5 2 1 4095\n" + struct.pack(">2H", 9, 4000))


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    samples = np.stack([generate_natural_image((45, 59), seed=seed) for seed in range(4)], axis=-1)
    write_pillow_files(directory, samples)
    write_high_depth_files(directory, samples)
    for name in ("wno-exif1.jpg", "wno-rgb.png", "wno-palette.gif", "no-jpeg.tif"):
        (directory / f"-truncated_{name}").write_bytes((directory / name).read_bytes()[:-100])
    return sorted(directory.iterdir())


@pytest.fixture(scope="module")
def identity_model(tmp_path_factory):
    """A network that outputs its input, and a copy whose input range is [0, WHITE_LEVEL]."""
    image = {"shape": [24, 32], "channels": 3, "fit": "resize"}
    net = scatgraph.compile({"input": image, "layers": [{"op": "relu"}]})
    net.save(path := tmp_path_factory.mktemp("model") / "model.onnx")
    model = onnx.load(path)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "scatgraph.input")
    entry.value = json.dumps(json.loads(entry.value) | {"range": [0, WHITE_LEVEL]})
    onnx.save(model, path)
    return net, path


@pytest.fixture
def run_bundle(request, tmp_path):
    """A function that exports a model, and returns its output or the error for each file."""

    def export_and_run(exporter, model_path, paths):
        directory = export_bundle(exporter, model_path, tmp_path / exporter)
        if exporter == "node":
            (directory / "node_modules").symlink_to(request.getfixturevalue("node_packages"))
        return run_on_files(exporter, directory, paths)

    return export_and_run


def run_on_files(exporter, directory, paths):
    if exporter == "web":
        with open_page(directory) as page:
            return page.evaluate(WEB_SCRIPT, [encode_base64(path.read_bytes()) for path in paths])
    if exporter == "node":
        command = find_executable("node"), "--input-type=module", "-e", NODE_SCRIPT
    else:
        command = sys.executable, "-c", OPENVINO_SCRIPT
    return json.loads(check_output(*command, *paths, cwd=directory))


@pytest.mark.parametrize("exporter", ["web", "node", "openvino"])
def test_pixels_equal_scatgraphs_or_are_rejected(exporter, identity_model, image_paths, run_bundle):
    net, model_path = identity_model
    results = run_bundle(exporter, model_path, image_paths)
    mismatches = {}
    for path, result in zip(image_paths, results, strict=True):
        is_supported = exporter[0] in path.name.partition("-")[0]
        if isinstance(result, str) == is_supported:
            mismatches[path.name] = result if is_supported else "not rejected"
        elif is_supported:
            expected = net(path).ravel()
            limit = 2e-6 + (0.5 / 65535 if path.name in ROUNDED_FILES else 0)
            if (difference := np.abs(np.divide(result, WHITE_LEVEL) - expected).max()) > limit:
                mismatches[path.name] = difference
    assert mismatches == {}


@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_16_bit_samples_keep_their_depth(exporter, run_bundle, tmp_path):
    image = np.random.default_rng(0).integers(0, 65536, (9, 200, 4), np.uint16)
    (tmp_path / "image.png").write_bytes(imagecodecs.png_encode(image))
    scatgraph.compile({"layers": [{"op": "relu"}]}).save(tmp_path / "model.onnx")
    (actual,) = run_bundle(exporter, tmp_path / "model.onnx", [tmp_path / "image.png"])
    luma, alpha = image[..., :3] @ [0.299, 0.587, 0.114] / 65535, image[..., 3] / 65535
    np.testing.assert_allclose(actual, np.ravel(luma * alpha + 1 - alpha), rtol=0, atol=5e-7)


@pytest.mark.parametrize("training_scale", SCALE_CONVERSIONS)
def test_each_pixel_scale_is_converted_or_rejected_as_in_scatgraph(
    training_scale, run_bundle, tmp_path
):
    values, labels = generate_gratings(3, side=8)
    values = np.clip(values / 4 + 0.5, 0, 1)
    classifier_spec = make_scattering_spec(
        (8, 8), scales=1, average="global", then=[{"op": "nearest"}]
    )
    net = scatgraph.fit(classifier_spec, SCALE_CONVERSIONS[training_scale](values[1:]), labels[1:])
    net.save(tmp_path / "model.onnx")
    images = [convert(values[0]) for convert in list(SCALE_CONVERSIONS.values())[1:]]
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    results = [run_bundle(kind, tmp_path / "model.onnx", paths) for kind in ("node", "openvino")]
    for image, *actuals in zip(images, *results, strict=True):
        try:
            (expected,) = net(image)
        except scatgraph.InputError:
            assert all("the model was fitted on" in message for message in actuals)
        else:
            np.testing.assert_allclose(actuals, [expected] * 2, rtol=1e-3)
