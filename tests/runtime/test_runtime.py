"""Batches, threads, processes and files."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import scatgraph
from scatgraph.backends.tensor.ir.phases import partition_phases
from scatgraph.runtime.batching import divide_batch
from tests.conftest import ROOT
from tests.support import TARGETS, compile_scattering, compute_relative_error, generate_noise

IMAGES = generate_noise(75, 32, 32)


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, timeout=120, cwd=ROOT, stdout=subprocess.PIPE).stdout


def run_in_onnxruntime(path, images):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"image": images}), strict=True))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("side", [32, 170])
def test_the_same_result_in_any_batch_and_on_any_threads(target, side):
    images = generate_noise(75 if side == 32 else 3, side, side)
    single_output = np.concatenate(
        [*map(compile_scattering((side, side), target, threads=1), images)]
    )
    for threads in (1, 2, 5):
        compiled = compile_scattering((side, side), target, threads=threads)
        assert compute_relative_error(compiled(images), single_output) < 1e-6
        assert compute_relative_error(compiled(images[-1]), single_output[-1:]) < 1e-6


@pytest.mark.parametrize("target", ["onnx", "numpy"])
def test_one_large_image_runs_in_phases_with_the_same_result(target, tmp_path):
    fields = {"kind": "joint", "scales": 3, "then": [{"op": "log", "name": "log"}]}
    networks = [
        compile_scattering(
            (150, 260), target, threads=n, outputs=["log", "input", "s.u1"], **fields
        )
        for n in (1, 3)
    ]
    plan, image = networks[1].plan.backend_plan, generate_noise(150, 260)
    assert max(map(len, partition_phases(plan.program, plan.cost_model, 3))) == 3
    networks[1].save(tmp_path / "net.onnx")
    single_output, *parallel_outputs = (
        compiled(image)
        for compiled in [*networks, scatgraph.load(tmp_path / "net.onnx", target="onnx", threads=3)]
    )
    for outputs in parallel_outputs:
        assert list(outputs) == list(single_output)
        assert (
            max(
                compute_relative_error(outputs[name], single_output[name]) for name in single_output
            )
            < 1e-4
        )


@pytest.mark.parametrize("target", TARGETS)
def test_calls_from_many_threads_return_their_own_arrays(target):
    compiled = compile_scattering(target=target)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(compiled, np.split(IMAGES, 25)))
    assert compute_relative_error(np.concatenate(results), compiled(IMAGES)) < 1e-6


@pytest.mark.parametrize("target", TARGETS)
def test_after_a_fork(target):
    code = """
import gc, os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
from tests.support import compile_scattering, compute_relative_error, generate_noise
net, images = compile_scattering((200, 200), sys.argv[1], threads=2), generate_noise(3, 200, 200)
one, many = net(images[0]), net(images)
if os.fork() == 0:
    print(compute_relative_error(net(images[0]), one) < 1e-6)
    print(compute_relative_error(net(images), many) < 1e-6)
    del net
    gc.collect()
else:
    sys.exit(os.wait()[1])
"""
    assert run_python(code, target).split() == [b"True", b"True"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(32, 32), None])
def test_a_pickle_gives_the_same_output_in_a_new_process(target, shape, tmp_path):
    compiled = compile_scattering(shape, target)
    (tmp_path / "in").write_bytes(pickle.dumps((compiled, IMAGES)))
    code = "import pickle, sys; n, x = pickle.load(open(sys.argv[1], 'rb')); pickle.dump(n(x), sys.stdout.buffer)"  # noqa: E501
    np.testing.assert_array_equal(pickle.loads(run_python(code, tmp_path / "in")), compiled(IMAGES))


@pytest.mark.parametrize(("name", "file_target"), [("net.onnx", "onnx"), ("net.py", "numpy")])
@pytest.mark.parametrize(
    "fields", [{}, {"convention": "kymatio"}, {"kind": "joint", "fit": "crop"}], ids=str
)
def test_save_and_load(name, file_target, fields, tmp_path):
    compiled = compile_scattering(**fields)
    compiled.save(tmp_path / name)
    for target in (None, file_target):
        loaded = scatgraph.load(tmp_path / name, target=target)
        assert (loaded.spec, loaded.paths) == (compiled.spec, compiled.paths)
        assert loaded.paths.where(order=1) == compiled.paths.where(order=1)
        assert loaded.plan.grids == compiled.plan.grids
        assert compute_relative_error(loaded(IMAGES), compiled(IMAGES)) < 1e-4


def test_a_loaded_model_without_a_shape_takes_other_sizes(tmp_path):
    scatgraph.compile(compile_scattering(None).spec, shape="32x32").save(tmp_path / "net.onnx")
    assert scatgraph.load(tmp_path / "net.onnx")(generate_noise(20, 44)).shape == (1, 81, 5, 11)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_onnx_file_stands_alone(dtype, tmp_path):
    compiled = compile_scattering(target="onnx", outputs=["s", "s.u1"], dtype=dtype, fit="resize")
    compiled.save(tmp_path / "net.onnx")
    model = onnx.load(tmp_path / "net.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (
        8,
        [("", 17)],
    )
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["scatgraph.paths"] == compiled.paths
    assert scatgraph.Spec(**metadata["scatgraph.spec"]) == compiled.spec
    assert metadata["scatgraph.input"].items() >= {"shape": [32, 32], "fit": "resize"}.items()
    for count in (0, 1, 75):
        outputs, expected = (
            run_in_onnxruntime(tmp_path / "net.onnx", IMAGES[:count, None].astype(dtype)),
            compiled(IMAGES[:count]),
        )
        assert list(outputs) == ["s", "s.u1/stride1", "s.u1/stride2"]
        for name, output in outputs.items():
            np.testing.assert_allclose(output, expected[name], atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_in_the_onnx_file_a_nan_affects_only_its_image(value, tmp_path):
    compile_scattering(target="onnx", then=[{"op": "log"}]).save(tmp_path / "net.onnx")
    images = IMAGES[:3, None].copy()
    images[1, 0, 4, 4] = value
    features = run_in_onnxruntime(tmp_path / "net.onnx", images)["features"]
    assert np.isnan(features[1]).all()
    assert np.isfinite(features[[0, 2]]).all()


@pytest.mark.parametrize("outputs", [None, ["s"]])
def test_the_numpy_module_runs_without_scatgraph(outputs, tmp_path):
    compiled = compile_scattering(target="numpy", strategy="direct", outputs=outputs)
    compiled.save(tmp_path / "net.py")
    images = (IMAGES * 40).clip(0).astype(np.uint8)
    np.save(tmp_path / "x.npy", images)
    code = """
import pickle, sys, numpy
sys.modules["scatgraph"] = None
sys.path.insert(0, sys.argv[1])
import net
pickle.dump(net.run(numpy.load(sys.argv[1] + "/x.npy")), sys.stdout.buffer)
"""
    actual, expected = pickle.loads(run_python(code, tmp_path)), compiled(images)
    assert (
        compute_relative_error(*((actual["s"], expected["s"]) if outputs else (actual, expected)))
        < 1e-6
    )


def test_loading_a_module_runs_none_of_its_code(tmp_path):
    compile_scattering(target="numpy").save(tmp_path / "net.py")
    (tmp_path / "net.py").write_text("raise SystemExit")
    assert scatgraph.load(tmp_path / "net.py")(IMAGES).shape == (75, 81, 8, 8)


def test_files_that_cannot_be_loaded(tmp_path):
    path = tmp_path / "net.onnx"

    def assert_rejected(content, message):
        path.write_bytes(content)
        with pytest.raises(scatgraph.ModelError, match=rf"net\.onnx: .*{message}"):
            scatgraph.load(path)

    with pytest.raises(scatgraph.ModelError, match="No such file"):
        scatgraph.load(path)
    compile_scattering().save(path)
    model = onnx.load(path)
    assert_rejected(model.SerializeToString()[:5000], "truncated")
    assert_rejected(b"", "did not write")
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {"scatgraph.version": "2"})
    assert_rejected(model.SerializeToString(), "upgrade scatgraph")
    onnx.helper.set_model_props(model, metadata | {"scatgraph.spec": "{"})
    assert_rejected(model.SerializeToString(), "damaged")


def test_a_missing_device_is_an_error():
    with pytest.raises(scatgraph.ScatgraphError, match="cuda"):
        scatgraph.compile(ROOT / "specs/cifar.yaml", target="onnx", device="cuda")


def test_the_command_line_starts_without_numpy():
    code = "import sys, scatgraph.cli.main; print('numpy' in sys.modules)"
    assert run_python(code).strip() == b"False"


@pytest.mark.parametrize("thread_count", [1, 2, 7, 64])
def test_shared_chunks_cover_each_image_once(thread_count):
    executable, _ = compile_scattering()._model.executables.get_executable((32, 32))
    for image_count in (1, 3, 63, 64, 65, 200, 1000):
        groups = divide_batch(image_count, executable, thread_count)
        rows = [
            row
            for start, stop, size, *_ in groups
            for first in range(start, stop, size)
            for row in range(image_count)[first : first + size]
        ]
        assert rows == list(range(image_count))
        assert all(group.chunk_size <= executable.profile.chunk for group in groups)
        assert all(1 <= x.worker_count * x.threads_per_chunk <= thread_count for x in groups)
