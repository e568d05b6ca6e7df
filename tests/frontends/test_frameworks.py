"""The network in PyTorch and JAX: values, gradients, weights, and Kymatio's classes."""

import copy
import io
import pickle

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

import scatgraph
import scatgraph.numpy
import scatgraph.torch
from tests.bundled_specs import BUNDLED_SPECS, build_bundled_network
from tests.support import (
    compile_layers,
    compile_scattering,
    compute_reference_features,
    compute_relative_error,
    generate_gratings,
    generate_noise,
    make_scattering_spec,
)

HYBRID = [
    {"op": "scattering", "name": "s", "scales": 2, "orientations": 4},
    {"op": "log"},
    {"op": "separable_conv", "name": "mix.1", "out_channels": 6, "kernel": 3},
    {"op": "relu"},
    {"op": "conv", "name": "head", "out_channels": 3, "kernel": 1},
    {"op": "pool"},
]
SMOOTH = [layer for layer in HYBRID if layer["op"] != "relu"]


def make_functions(compiled):
    module = compiled.torch()
    return [lambda images: module(torch.tensor(images)).detach().numpy(), compiled.jax()]


@pytest.mark.parametrize("kind", ["translation", "joint", "product", "separable"])
def test_values_match_the_reference(kind):
    compiled, image = compile_scattering((21, 26), kind=kind), generate_noise(21, 26)
    for function in make_functions(compiled):
        assert (
            compute_relative_error(
                function(image)[0], compute_reference_features(compiled, image, kind=kind)
            )
            < 1e-4
        )


@pytest.mark.parametrize("name", BUNDLED_SPECS)
def test_bundled_specs_have_finite_gradients_on_empty_regions(name):
    compiled, images = build_bundled_network(name)
    images = images.copy()
    images[1], images[2, ..., : images.shape[-1] * 3 // 4] = 0, 0
    tensor = torch.tensor(images, requires_grad=True)
    result = compiled.torch()(tensor)
    assert compute_relative_error(result.detach()[:2], compiled(images[:2])) < 2e-4
    result.backward(torch.tensor(generate_noise(*result.shape)))  # a sum may be constant
    assert tensor.grad.isfinite().all()
    assert tensor.grad[0].abs().max() > 0


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_the_gradient_does_not_depend_on_the_image_scale(library):
    compiled, image = compile_scattering((12, 12), orientations=2), generate_noise(12, 12)
    image /= abs(image).max()
    if library == "jax":
        function = compiled.jax()
        compute_gradient = jax.jit(jax.grad(lambda x: function(x).sum()))
    else:
        module = compiled.torch()

        def compute_gradient(x):
            return torch.func.grad(lambda tensor: module(tensor).sum())(torch.tensor(x))

    reference = compute_gradient(image)
    for peak in (1e-25, 1e25):
        assert compute_relative_error(compute_gradient(image * peak), reference) < 1e-4
    for peak in (1e-36, 1e-37, 1e-38, 1e-42):
        assert np.isfinite(np.asarray(compute_gradient(image * peak))).all()


def test_a_batch_of_several_chunks_gives_each_images_own_values_and_gradient():
    module = compile_scattering((64, 64)).torch()
    images = torch.tensor(generate_noise(70, 64, 64), requires_grad=True)
    batch_output, single_output = module(images), module(images[-1:])
    assert compute_relative_error(batch_output.detach()[-1:], single_output.detach()) < 1e-5
    gradients = [
        torch.autograd.grad(result[-1].sum(), images)[0] for result in (batch_output, single_output)
    ]
    assert compute_relative_error(*gradients) < 1e-5


def test_inputs_are_taken_as_the_network_takes_them():
    images = (generate_noise(2, 40, 37) * 30 + 120).astype(np.uint8)
    for fit in ("crop", "resize"):
        compiled = compile_scattering(fit=fit)
        for function in make_functions(compiled):
            assert compute_relative_error(function(images), compiled(images)) < 1e-4
            assert function(images[:0]).shape == (0, 81, 8, 8)
    for function in make_functions(compile_scattering()):
        with pytest.raises(scatgraph.InputError, match="32x32, not 40x37"):
            function(images)
    shape_free = scatgraph.compile(make_scattering_spec(None, outputs=["s.u1", "s"]))
    results = shape_free.torch()(torch.tensor(images))
    assert all(
        compute_relative_error(results[name], value) < 1e-4
        for name, value in shape_free(images).items()
    )


def fit_on_pixels(images):
    scattering = {"op": "scattering", "scales": 1, "orientations": 2, "average": "global"}
    return scatgraph.fit({"layers": [scattering, {"op": "linear"}]}, images, np.arange(6) % 2)


PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8), np.uint8)


def test_unsigned_images_are_scaled_to_the_white_level():
    fitted = fit_on_pixels(PIXELS.astype(np.float32))
    mask = PIXELS > 127
    for function in make_functions(fitted):
        for images in (PIXELS, PIXELS * np.uint16(257)):
            assert (
                compute_relative_error(function(images), fitted(PIXELS.astype(np.float32))) < 1e-3
            )
        assert compute_relative_error(function(mask), fitted(np.float32(255) * mask)) < 1e-3


@pytest.mark.parametrize(("training_peak", "peak"), [(1, 255), (255, 1)])
def test_floats_at_another_pixel_scale_are_refused(training_peak, peak):
    unit_images = PIXELS / np.float32(255)
    fitted = fit_on_pixels(unit_images * training_peak)
    for function in make_functions(fitted):
        assert function(unit_images * training_peak).shape == (6, 2)
        with pytest.raises(scatgraph.InputError, match=rf"float32 in .* in 0\.\.{training_peak};"):
            function(unit_images * peak)


def test_the_pixel_scale_check_allows_gradients_and_tracing():
    fitted, images = fit_on_pixels(PIXELS), PIXELS / np.float32(255)
    module, tensor = fitted.torch(), torch.tensor(images, requires_grad=True)
    (expected,) = torch.autograd.grad(module(tensor).square().sum(), tensor)
    function = fitted.jax()
    for gradient in (
        torch.func.grad(lambda x: module(x).square().sum())(tensor).detach(),
        jax.grad(lambda x: (function(x) ** 2).sum())(images),
    ):
        assert compute_relative_error(gradient, expected) < 1e-3
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    assert compute_relative_error(compiled(tensor.detach()).detach(), fitted(images)) < 1e-3
    assert module(tensor.bfloat16()).shape == function(jax.numpy.bfloat16(images)).shape == (6, 2)
    assert module.to("meta")(tensor.to("meta")).shape == (6, 2)


def test_unsigned_images_are_refused_without_a_white_level():
    for function in make_functions(fit_on_pixels(50 * generate_noise(6, 8, 8))):
        with pytest.raises(scatgraph.InputError, match=r"uint8.*fitted on float32.*no white level"):
            function(PIXELS)


def test_a_twelve_bit_model_takes_only_its_own_unsigned_type():
    images = PIXELS * np.uint16(16)
    fitted = fit_on_pixels(images)
    for function in make_functions(fitted):
        assert compute_relative_error(function(images), fitted(images)) < 1e-3
        with pytest.raises(scatgraph.InputError, match=r"uint8.*fitted on.* uint16"):
            function(PIXELS)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_a_large_offset_does_not_reduce_accuracy(dtype):
    compiled, images = (
        compile_scattering((16, 16), orientations=2),
        (10 * generate_noise(2, 16, 16)).astype(dtype),
    )
    reference = compiled(images)[:, 1:]
    for function in make_functions(compiled):
        actual = function(images + 10**8)
        assert actual.dtype == np.float32
        assert compute_relative_error(actual[:, 1:], reference) < 1e-4


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")  # in the backward pass
def test_jax_differentiates_weights_on_images_with_a_large_offset():
    standardize = {"op": "standardize", "per": "image"}
    compiled = compile_layers(
        standardize, {"op": "conv", "out_channels": 1, "kernel": 3}, shape=(8, 8)
    )
    function, images = compiled.jax(), generate_noise(2, 8, 8).astype(float)
    actual, reference = (
        jax.grad(lambda weights, x=x: (function(x, weights) ** 2).sum())(compiled.weights)
        for x in (images + 1e8, images)
    )
    assert compute_relative_error(actual["conv/weight"], reference["conv/weight"]) < 1e-4


@pytest.mark.parametrize("fields", [{}, {"kind": "joint"}, {"convention": "kymatio"}])
def test_torch_gradients_match_finite_differences(fields):
    module = (
        compile_scattering((9, 12), orientations=4, then=[{"op": "log"}], **fields).torch().double()
    )
    image = torch.tensor(generate_noise(2, 9, 12) + 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(module, image, fast_mode=True)


def test_torch_weight_gradients_match_finite_differences():
    module = compile_layers(*SMOOTH, shape=(16, 16)).torch().double()
    names, weights = zip(*module.named_parameters(), strict=True)
    images = torch.tensor(generate_noise(2, 16, 16) + 3)

    def run_with_weights(*values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), images)

    assert len(names) == 5
    assert torch.autograd.gradcheck(run_with_weights, weights, fast_mode=True)


def test_jax_transformations():
    compiled = compile_layers(*SMOOTH, shape=(16, 16), dtype="float64")
    function, images = compiled.jax(), generate_noise(3, 2, 16, 16).astype(float) + 3
    with pytest.raises(scatgraph.ScatgraphError, match="jax_enable_x64"):
        function(images[0])
    with jax.enable_x64():
        mapped = jax.jit(jax.vmap(function))(images)
        assert (
            compute_relative_error(mapped.reshape(6, 3), compiled(images.reshape(6, 16, 16))) < 1e-9
        )

        gradient = jax.grad(lambda x, weights: function(x, weights).sum(), (0, 1))
        image_gradient, weight_gradients = gradient(images[0], compiled.weights)
        step, key = 1e-6 * generate_noise(2, 16, 16).astype(float), "mix.1/depthwise"
        change = (compiled(images[0] + step) - compiled(images[0] - step)).sum() / 2
        assert change == pytest.approx(float((image_gradient * step).sum()), rel=1e-5)
        up, down = (compiled.with_weights({key: compiled.weights[key] * f}) for f in (1.01, 0.99))
        slope = (up(images[0]) - down(images[0])).sum() / 0.02
        assert slope == pytest.approx(
            float((weight_gradients[key] * compiled.weights[key]).sum()), rel=1e-6
        )
        assert np.isfinite(gradient(0 * images[0], compiled.weights)[0]).all()


def test_a_hybrid_network_trains_and_goes_back_to_the_spec_and_to_onnx(tmp_path):
    images, names = generate_gratings(8)
    labels = torch.tensor(np.unique(names, return_inverse=True)[1])
    module = compile_layers(*HYBRID, shape=(24, 24)).torch()
    with torch.inference_mode():  # constants created here must remain usable for training
        before = module(torch.tensor(images)).argmax(1)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(250):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(torch.tensor(images)), labels).backward()
        optimiser.step()

    test_images = generate_gratings(8, seed=1)[0][:, None]
    scores = module(torch.tensor(test_images)).detach()
    assert (before != labels).any()
    assert (scores.argmax(1) == labels).all()
    module.network().save(tmp_path / "trained.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "trained.onnx").run(
        None, {"image": test_images}
    )
    assert compute_relative_error(exported, scores) < 1e-3
    assert (exported.argmax(1) == labels.numpy()).all()

    module.network().save_weights(tmp_path / "weights.npz")
    file = {"weights": str(tmp_path / "weights.npz")}
    named = [layer | file if "conv" in layer["op"] else layer for layer in HYBRID]
    assert (
        compute_relative_error(compile_layers(*named, shape=(24, 24))(test_images), exported) < 1e-6
    )


def test_a_fitted_linear_layer_is_trainable_and_keeps_its_classes(tmp_path):
    images, names = generate_gratings(3)
    scattering = {"op": "scattering", "scales": 2, "average": "global"}
    fitted = scatgraph.fit({"layers": [scattering, {"op": "linear"}]}, images, names)
    assert len(list(fitted.torch().parameters())) == 2
    fitted.torch().network().save_weights(tmp_path / "w.npz")
    recompiled = compile_layers(
        scattering, {"op": "linear", "weights": str(tmp_path / "w.npz")}, shape=(24, 24)
    )
    assert list(recompiled.predict(images)) == list(names)


def test_wrong_weights_are_refused():
    compiled = compile_layers(*HYBRID)
    for weights, message in [
        ({"head/wieght": 0}, "did you mean 'head/weight'"),
        ({"head/bias": [1, 2]}, r"\(3,\), not \(2,\)"),
        ({"head/bias": [1, 2, np.nan]}, "NaN"),
    ]:
        with pytest.raises(scatgraph.ScatgraphError, match=message):
            compiled.with_weights(weights)


def test_the_module_moves_copies_and_keeps_its_precision():
    module, images = compile_layers(*HYBRID).torch(), torch.tensor(generate_noise(2, 32, 32) + 3)
    result = module(images)
    for duplicate in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(duplicate(images), result)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(module(images), result)
    assert module.double()(images).dtype == torch.float64
    moved = module.to("meta")(images.to("meta"))
    assert (moved.device.type, moved.shape) == ("meta", result.shape)


class Features(torch.utils.data.Dataset):
    def __init__(self, compiled, images):
        self.compiled, self.images = compiled, images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.compiled(self.images[index])[0]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_network_works_in_a_data_loader(start):
    compiled, images = compile_scattering(), generate_noise(4, 32, 32)
    before = compiled(images)
    loader = torch.utils.data.DataLoader(
        Features(compiled, images), 4, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert compute_relative_error(next(iter(loader)), before) < 1e-6


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({"J": 2, "shape": (32, 32)}, (2, 3, 32, 32)),
        ({"J": 3, "shape": (19, 28), "L": 6}, (19, 28)),
        ({"J": 2, "shape": (16, 16), "max_order": 1}, (2, 1, 2, 16, 16)),
        ({"J": 2, "shape": (14, 21), "pre_pad": True}, (3, 20, 28)),
        ({"J": 2, "shape": (16, 16), "L": 4, "out_type": "list"}, (2, 16, 16)),
    ],
)
@pytest.mark.parametrize(
    ("our_class", "kymatio_class", "convert"),
    [
        (scatgraph.numpy.Scattering2D, ScatteringNumPy2D, np.asarray),
        (scatgraph.numpy.Scattering2D, ScatteringNumPy2D, np.float64),
        (scatgraph.torch.Scattering2D, ScatteringTorch2D, torch.tensor),
    ],
)
def test_scattering2d_replaces_kymatios(our_class, kymatio_class, convert, arguments, shape):
    images = convert(generate_noise(*shape))
    scattering = pickle.loads(pickle.dumps(our_class(**arguments)))
    actual, reference = scattering(images), kymatio_class(**arguments)(images)
    if isinstance(reference, list):
        coefficients = ([path.pop("coef") for path in paths] for paths in (actual, reference))
        assert compute_relative_error(*map(np.array, coefficients)) < 1e-5
        assert actual == reference
    else:
        assert (type(actual), actual.dtype) == (type(reference), reference.dtype)
        assert compute_relative_error(actual, reference) < 1e-5
    with pytest.raises(scatgraph.InputError, match="last two axes"):
        scattering(images[..., 1:])


def test_scattering2d_leaves_integers_unscaled():
    images = (abs(generate_noise(2, 16, 16)) * 50).astype(np.uint8)
    reference = ScatteringNumPy2D(2, (16, 16))(images.astype(float))
    assert (
        compute_relative_error(scatgraph.numpy.Scattering2D(2, (16, 16))(images), reference) < 1e-5
    )
    assert (
        compute_relative_error(
            scatgraph.torch.Scattering2D(2, (16, 16))(torch.tensor(images)), reference
        )
        < 1e-5
    )
    with pytest.raises(TypeError, match=r"should be a PyTorch Tensor, not ndarray"):
        scatgraph.torch.Scattering2D(2, (16, 16))(images)


def test_kymatios_gradient_and_checkpoints():
    def make_model(scattering):
        return torch.nn.Sequential(scattering(2, (16, 16)), torch.nn.Conv2d(81, 2, 1))

    kymatio_model, our_model, saved = (
        make_model(ScatteringTorch2D),
        make_model(scatgraph.torch.Scattering2D),
        io.BytesIO(),
    )
    torch.save(kymatio_model.state_dict(), saved)
    state = torch.load(io.BytesIO(saved.getvalue()))
    our_model.load_state_dict(state, strict=True)
    assert "0.tensor0" in state
    images = torch.tensor(generate_noise(2, 16, 16), requires_grad=True)
    gradients = [
        torch.autograd.grad(each(images).square().sum(), images)[0]
        for each in (our_model, kymatio_model)
    ]
    assert compute_relative_error(*gradients) < 1e-4
    with pytest.raises(RuntimeError, match="Unexpected key"):
        our_model.load_state_dict(state | {"0.other": torch.zeros(1)})
