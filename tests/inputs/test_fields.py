"""FITS, HDF5 and NetCDF files and DataArrays give physical values."""

import sys
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from astropy.io import fits
from astropy.utils.masked import Masked
from PIL import Image

import scatgraph
from scatgraph import InputError, ScatgraphError
from scatgraph.inputs import field_planes
from scatgraph.inputs.file_discovery import find_files
from scatgraph.inputs.image_decoder import convert_pil_image, decode_image_file
from scatgraph.sklearn import ScatteringTransformer
from tests.cli.test_cli import cli  # noqa: F401
from tests.support import compile_scattering, make_scattering_spec

CUBE = np.random.default_rng(0).integers(0, 100, (5, 12, 16))
PLANE = CUBE[0]
NETCDF_ENGINES = ["scipy", "h5netcdf"]


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def network():
    return compile_scattering(PLANE.shape, "numpy", order=1)


def assert_decodes_as(name, expected, channels=1):
    actual = np.array(list(decode_image_file(Path(name), channels)))
    assert actual.dtype.kind == "f"
    np.testing.assert_array_equal(actual, np.reshape(expected, (-1, channels, *PLANE.shape)))


def write_variables(name, engine="h5netcdf", **variables):
    dims = ("time", "y", "x")
    dataset = xarray.Dataset({key: (dims[-x.ndim :], x) for key, x in variables.items()})
    dataset.to_netcdf(name, engine=engine)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_integers_are_not_scaled_as_pixels(dtype):
    values = (CUBE if dtype[0] == "u" else CUBE - 50).astype(dtype)
    fits.writeto("a.fits", values.copy())
    with h5py.File("a.h5", "w") as file:
        file["a"] = values.astype(f">{dtype}")
    assert_decodes_as("a.fits", values)
    assert_decodes_as("a.h5", values)


@pytest.mark.parametrize("unit_type", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 32768), (1e-3, 1e6)])
def test_fits_scaling_and_blank(unit_type, scale, offset):
    unit = unit_type(CUBE.astype(np.int16))
    unit.header.update(BSCALE=scale, BZERO=offset, BLANK=7)
    fits.HDUList([fits.PrimaryHDU(), unit]).writeto("a.fits")
    assert_decodes_as("a.fits", np.where(CUBE == 7, np.nan, CUBE * scale + offset))


@pytest.mark.parametrize("name", ["a.fits.gz", "a.fits.bz2", "a.fts", "no_suffix"])
def test_fits_names_in_a_directory(name):
    fits.writeto(name, CUBE[None, :, None].astype(np.float32))
    assert find_files([Path()]) == [Path(name)]
    assert_decodes_as(name, CUBE)


def test_quantized_fits_keeps_nan():
    values = np.where(CUBE == 7, np.nan, CUBE).astype(np.float32)
    fits.CompImageHDU(values).writeto("a.fits.fz")
    expected = fits.getdata("a.fits.fz")
    assert np.array_equal(np.isnan(expected), CUBE == 7)
    assert_decodes_as("a.fits.fz", expected)


def test_fits_extensions():
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=np.ones(3))])
    named = [fits.ImageHDU(CUBE[i], name=name) for i, name in enumerate(["SCI", "ERR", "ERR"])]
    fits.HDUList([fits.PrimaryHDU(), table, *named]).writeto("a.fits")
    message = r"several arrays: SCI \(12, 16\), 3 \(12, 16\), 4 \(12, 16\); .* a.fits:SCI"
    with pytest.raises(InputError, match=message):
        assert_decodes_as("a.fits", PLANE)
    for name in ("SCI", "sci", "2"):
        assert_decodes_as(f"a.fits:{name}", CUBE[0])
    assert_decodes_as("a.fits:4,SCI", CUBE[[2, 0]], channels=2)
    with pytest.raises(InputError, match=r"no array called 'DQ'.*SCI, 3, 4"):
        assert_decodes_as("a.fits:DQ", PLANE)
    with pytest.raises(InputError, match=r"2 arrays are named, and `input.channels` is 1"):
        assert_decodes_as("a.fits:3,4", PLANE)


def test_pillow_does_not_decode_fits():
    fits.writeto("a.fits", PLANE.astype(np.int16))
    with Image.open("a.fits") as image, pytest.raises(InputError, match="FITS"):
        convert_pil_image(image, 1)


@pytest.mark.parametrize("engine", NETCDF_ENGINES)
def test_netcdf_packing_and_missing_values(engine):
    packing = {"scale_factor": np.float32(2**-10), "add_offset": np.float32(2**20)}
    attributes = {**packing, "_FillValue": np.int16(7), "missing_value": np.int16(7)}
    unwritten = np.where(CUBE == 9, 9.969209968386869e36, CUBE).astype(np.float32)
    dims = ("time", "y", "x")
    xarray.Dataset(
        {
            "packed": (dims, CUBE.astype(np.int16), attributes),
            "flagged": (dims, CUBE.astype(np.int32), {"missing_value": np.int32(8)}),
            "unwritten": (dims, unwritten),
        }
    ).to_netcdf("a.nc", engine=engine, encoding={"unwritten": {"_FillValue": None}})
    assert_decodes_as("a.nc:packed", np.where(CUBE == 7, np.nan, CUBE / 2**10 + 2**20))
    assert_decodes_as("a.nc:flagged", np.where(CUBE == 8, np.nan, CUBE))
    assert_decodes_as("a.nc:unwritten", np.where(CUBE == 9, np.nan, CUBE))


@pytest.mark.parametrize("engine", NETCDF_ENGINES)
def test_netcdf_coordinates_are_not_candidates(engine):
    time_attributes = {"bounds": "time_bounds", "units": "months since the start"}
    xarray.Dataset(
        {
            "height": (("lat", "lon", "time"), np.moveaxis(CUBE, 0, -1) * 1.0),
            "time_bounds": (("time", "side"), np.zeros((5, 2))),
            "mean": ("time", np.zeros(5)),
        },
        {"time": ("time", np.arange(5.0), time_attributes), "area": (("lat", "lon"), PLANE * 1.0)},
    ).to_netcdf("a.nc", engine=engine)
    assert_decodes_as("a.nc", CUBE)


def test_hdf5_groups_and_channels():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("run/gas/density", data=CUBE, compression="lzf")
        file["run/velocity"] = np.moveaxis(CUBE[:3], 0, -1)
        file["square"], file["names"] = np.ones((8, 8)), [[b"a", b"b"], [b"c", b"d"]]
        file["catalogue"], file["redshift"] = np.zeros(3, [("mass", "f4"), ("id", "i4")]), 2.0
    with pytest.raises(InputError, match=r"arrays: square \(8, 8\), run/velocity .* run/gas/dens"):
        assert_decodes_as("a.h5", CUBE)
    assert_decodes_as("a.h5:/run/gas/density", CUBE)
    assert_decodes_as("a.h5:run/gas/density", CUBE, channels=5)
    assert_decodes_as("a.h5:run/velocity", CUBE[:3], channels=3)
    assert_decodes_as("a.h5:run/velocity", CUBE[:3])
    with pytest.raises(InputError, match=r"\(5, 12, 16\) has no axis for the network's 2 channels"):
        assert_decodes_as("a.h5:run/gas/density", CUBE, channels=2)


@pytest.mark.parametrize("block_image_count", [1, 2, 7, 100])
@pytest.mark.parametrize("channels", [1, 2])
def test_blocks_keep_the_order(block_image_count, channels, monkeypatch):
    monkeypatch.setattr(field_planes, "_BLOCK_SAMPLES", block_image_count * PLANE.size)
    values = np.random.default_rng(0).random((3, 2, *CUBE.shape))
    fits.writeto("a.fits", values)
    assert_decodes_as("a.fits", values if channels == 1 else values.swapaxes(1, 2), channels)


@pytest.mark.parametrize("name", ["a.fits", "scipy.nc", "h5netcdf.nc"])
def test_cubes_are_read_lazily(name, monkeypatch):
    cube = np.ones((64, 128, 128), np.float32)
    monkeypatch.setattr(field_planes, "_BLOCK_SAMPLES", cube[0].size)
    if name == "a.fits":
        fits.writeto(name, cube)
    else:
        write_variables(name, Path(name).stem, a=cube)
    next(decode_image_file(Path(name), 1))  # imports the readers
    tracemalloc.start()
    try:
        total = sum(float(plane.sum()) for plane in decode_image_file(Path(name), 1))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == cube.size
    assert peak_bytes < cube.nbytes / 3


def test_data_arrays(network):
    expected = network(CUBE.astype(np.float32))
    counts = xarray.DataArray(CUBE.astype(np.uint16), dims=("time", "lat", "lon"))
    packed = xarray.DataArray(2 * CUBE, attrs={"scale_factor": 0.5})
    variants = [counts, counts.transpose("lat", "lon", "time"), counts.chunk(time=2), packed]
    for images in [*variants, [counts[0], counts[1:]]]:
        np.testing.assert_allclose(network(images), expected, rtol=1e-4)
    assert packed.attrs == {"scale_factor": 0.5}
    transformer = ScatteringTransformer(make_scattering_spec(PLANE.shape, order=1))
    np.testing.assert_allclose(
        transformer.fit_transform(counts), expected.reshape(5, -1), rtol=1e-3
    )
    with pytest.raises(InputError, match=r"image 1 .*NaN"):
        network(counts.where(counts.time != 1))


def test_run_on_a_directory(cli, network, caplog):  # noqa: F811
    Path("runs").mkdir()
    Path("spec.json").write_text(network.spec.model_dump_json(by_alias=True, exclude_none=True))
    write_variables("runs/12:00.nc", u=CUBE[:2] * 1.0, v=CUBE[2:4] * 1.0)
    write_variables("runs/13:00.nc", "scipy", u=PLANE * 1.0, v=CUBE[4] * 1.0)
    fits.writeto("runs/spectrum.fits", np.ones(9))
    Image.new("L", (16, 12)).save("runs/preview.png")
    arguments = ["--target", "numpy", "-o", "out.npy"]
    assert "as in 12:00.nc:u" in cli("run", "spec.json", "runs", *arguments, status=2)
    cli("run", "spec.json", "runs:v", *arguments)
    assert "skipping runs/spectrum.fits" in caplog.text
    np.testing.assert_allclose(np.load("out.npy"), network(CUBE[2:] * 1.0), rtol=1e-5)
    sources = Path("out.sources.txt").read_text().split()
    assert sources == ["runs/12:00.nc:v[0]", "runs/12:00.nc:v[1]", "runs/13:00.nc:v"]
    with pytest.raises(InputError, match="only FITS, HDF5, NetCDF files have named arrays"):
        network("runs/preview.png:v")


@pytest.mark.filterwarnings("ignore:File may have been truncated")
@pytest.mark.parametrize("name", ["a.fits", "scipy.nc", "h5netcdf.nc"])
def test_truncated_file_is_an_error(name, network):
    if name == "a.fits":
        fits.writeto(name, CUBE * 1.0)
    else:
        write_variables(name, Path(name).stem, a=CUBE * 1.0)
    Path(name).write_bytes(Path(name).read_bytes()[:-4000])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        network(".")


@pytest.mark.parametrize(("name", "module"), [("a.fits", "astropy.io.fits"), ("a.nc", "h5netcdf")])
def test_missing_extra(name, module, network, monkeypatch):
    fits.writeto("a.fits", PLANE)
    write_variables("a.nc", a=PLANE)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ScatgraphError, match=r'not installed; .* pip install "\.\[fields\]"'):
        network(name)


def test_missing_values_give_the_mask():
    spec = make_scattering_spec(PLANE.shape, order=1) | {"input": {"weight": True}}
    network, attributes = scatgraph.compile(spec, "numpy"), {"_FillValue": 7}
    fits.writeto("a.fits", CUBE.astype(np.int16), fits.Header({"BLANK": 7}))
    array = xarray.DataArray(CUBE, attrs=attributes)
    array.to_netcdf("a.nc", engine="h5netcdf")
    expected = network(CUBE * 1.0, weight=CUBE != 7)
    for images in ("a.fits", "a.nc", array):
        np.testing.assert_allclose(network(images), expected, rtol=1e-5)


def test_fit_on_named_arrays():
    for index, label in enumerate("aabb"):
        Path("set", label).mkdir(parents=True, exist_ok=True)
        write_variables(f"set/{label}/{index}.nc", u=PLANE * 1.0, v=CUBE[index] * 1.0)
    spec = make_scattering_spec(PLANE.shape, order=1, then=[{"op": "nearest"}])
    model = scatgraph.fit(spec, "set:v", target="numpy")
    assert list(model.predict("set:v")) == list("aabb")


def test_stored_axis_order_default_fill_and_foreign_masks_give_the_same_result():
    network = scatgraph.compile(make_scattering_spec(order=1) | {"input": {"weight": True}})
    values = PLANE.astype(np.int16)
    is_missing = np.arange(values.size).reshape(values.shape) % 7 == 0
    expected = network(np.ma.masked_array(values, is_missing))
    stored = np.where(is_missing, -32767, values).astype(np.int16)
    xarray.DataArray(stored.T, dims=("lon", "lat"), name="depth").to_netcdf("a.nc")
    for image in "a.nc", Masked(values, is_missing), [Masked(values, is_missing)]:
        np.testing.assert_allclose(network(image), expected, rtol=1e-5)
    transformer = ScatteringTransformer(network.spec, shape=values.shape)
    rows = np.where(is_missing, np.nan, values).reshape(1, -1)
    np.testing.assert_allclose(transformer.fit_transform(rows)[0], expected.ravel(), rtol=1e-5)


def test_a_model_of_physical_values_takes_fields_of_any_amplitude():
    fields = 200 * np.random.default_rng(0).random((4, 8, 8)) * [[[1]], [[0.5]], [[0.2]], [[1e-3]]]
    fits.writeto("train.fits", fields)
    spec = {"layers": [{"op": "pool"}, {"op": "ridge", "penalty": 1e-9}]}
    for source in "train.fits", xarray.DataArray(fields):
        model = scatgraph.fit(spec, source, fields.mean(axis=(1, 2)))
        assert model.predict(fields[3])[0] == pytest.approx(fields[3].mean(), abs=1e-4)
