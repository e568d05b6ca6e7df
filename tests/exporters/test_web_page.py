"""The web bundle's page, driven in Chromium as a visitor uses it."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import scatgraph
from tests.exporters.export_bundles import encode_base64, export_bundle, open_page
from tests.runtime.test_input_formats import (
    compile_identity,
    convert_to_pil,
    generate_pixels,
    save_uint8,
)
from tests.support import (
    compile_scattering,
    generate_gratings,
    generate_natural_image,
    make_scattering_spec,
)

RUN_UINT8_MODEL = """async ([model, inputs]) => {
  const session = await ort.InferenceSession.create(Uint8Array.fromBase64(model));
  const results = [];
  for (const [pixels, dims] of inputs) {
    const run = session.run({ image: new ort.Tensor("uint8", pixels, dims) });
    results.push(await run.then(({ features }) => [...features.data], String));
  }
  return results;
}"""
MARKUP = "<img src=x>"
TIMEOUT = 60_000
DROP_SCRIPT = """([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.fromBase64(content)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
# "interactive" precedes the deferred scripts, so the model has not started to load.
EARLY_DROP_SCRIPT = """document.addEventListener("readystatechange", () => {
  window.initialStatus = document.getElementById("status").textContent;
  %s.forEach(%s);
}, { once: true });"""


def encode_file(path):
    return [path.name, encode_base64(path.read_bytes())]


def select_file(page, path, expected_status="Showing"):
    page.set_input_files("#file", path)
    expect(page.locator("#status")).to_contain_text(path.name, timeout=TIMEOUT)
    expect(page.locator("#status")).to_contain_text(expected_status, timeout=TIMEOUT)


def assert_scores_equal(page, expected):
    actual = [float(text) for text in page.locator(".value").all_inner_texts()]
    assert actual == pytest.approx(sorted(expected[0], reverse=True), rel=1e-3)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A fitted network, its bundle, and an image file of each class with its label."""
    directory = tmp_path_factory.mktemp("classifier")
    images, labels = generate_gratings(4)
    images = np.uint8(np.clip(images / 4 + 0.5, 0, 1) * 255)
    labels = np.where(labels == "fine", MARKUP, labels)
    classifier_spec = make_scattering_spec((24, 24), average="global", then=[{"op": "nearest"}])
    net = scatgraph.fit(classifier_spec, images[3:], labels[3:])
    net.save(model_path := directory / "<b>model.onnx", input_format="uint8_nhwc")
    labels_by_path = {directory / f"<i>{index}.png": labels[index] for index in range(3)}
    for path, image in zip(labels_by_path, images, strict=False):
        Image.fromarray(image).save(path)
    return net, export_bundle("web", model_path, directory / "bundle"), labels_by_path


def test_files_dropped_during_loading_are_classified_and_names_stay_text(classifier):
    net, bundle_directory, labels_by_path = classifier
    script = EARLY_DROP_SCRIPT % (json.dumps(list(map(encode_file, labels_by_path))), DROP_SCRIPT)
    with open_page(bundle_directory, script) as page:
        assert page.evaluate("initialStatus").startswith("Loading the model")
        entries = [f"{path.name}: {label}" for path, label in labels_by_path.items()]
        expect(page.locator("#history button")).to_have_text(entries[::-1], timeout=TIMEOUT)
        for entry, (path, label) in zip(entries, labels_by_path.items(), strict=True):
            page.get_by_role("button", name=entry).click()
            expect(page.locator("#status")).to_have_text(f"Showing {path.name}.")
            assert page.inner_text(".answer") == label
            assert_scores_equal(page, net(np.asarray(Image.open(path))))
        assert (page.inner_text("h1"), page.locator("img, b, i").count()) == ("<b>model", 0)
        (worker,) = page.workers
        assert (page.evaluate("typeof ort"), worker.evaluate("typeof ort")) == (
            "undefined",
            "object",
        )


def test_the_visitor_can_convert_an_image_of_another_size(classifier, tmp_path):
    net, bundle_directory, _ = classifier
    pixels = np.uint8(255 * generate_natural_image((44, 60)))
    Image.fromarray(pixels).save(tmp_path / "large.png")
    Image.fromarray(pixels[:12, :12]).save(tmp_path / "small.png")
    resized = Image.fromarray(np.float32(pixels[:12, :12] / 255)).resize((24, 24), Image.BILINEAR)
    with open_page(bundle_directory) as page:
        select_file(page, bundle_directory / "README.md", "its format is not one of")
        select_file(page, tmp_path / "large.png", "is 60 × 44 pixels, and the model takes 24 × 24")
        page.get_by_role("button", name="Crop the centre").click()
        expect(page.locator("#status")).to_contain_text("cropped to")
        assert_scores_equal(page, net(pixels[10:34, 18:42]))
        select_file(page, tmp_path / "small.png", "is 12 × 12 pixels")
        page.locator("#actions button").click()  # cropping is not offered
        expect(page.locator("#status")).to_contain_text("resized to")
        assert_scores_equal(page, net(np.asarray(resized)))


def test_a_free_size_model_takes_images_within_its_limits(tmp_path):
    images, labels = generate_gratings(4)
    layers = [{"op": "scattering", "scales": 2, "average": "global"}, {"op": "nearest"}]
    net = scatgraph.fit({"layers": layers}, np.uint8(np.clip(images / 4 + 0.5, 0, 1) * 255), labels)
    net.save(tmp_path / "model.onnx")
    pixels = np.uint8(255 * generate_natural_image((45, 60)))
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    Image.new("L", (30, 3)).save(tmp_path / "strip.png")
    with open_page(export_bundle("web", tmp_path / "model.onnx", tmp_path / "bundle")) as page:
        select_file(page, tmp_path / "photo.png")
        assert_scores_equal(page, net(pixels))
        select_file(page, tmp_path / "strip.png", "is 30 × 3 pixels, and the model takes 4 × 4")
        assert 1e6 < page.evaluate("MODEL.input.max_pixel_count") < 3e7
        page.evaluate("MODEL.input.max_pixel_count = 45 * 60")
        Image.new("L", (61, 45)).save(tmp_path / "large.png")
        select_file(page, tmp_path / "large.png", "up to 2,700 pixels")
        page.get_by_role("button", name="Crop the centre").click()
        expect(page.locator("#status")).to_contain_text("cropped to", timeout=TIMEOUT)


@pytest.mark.parametrize("defect", ["missing runtime", "corrupt model"])
def test_a_failed_load_is_reported(defect, classifier, tmp_path):
    shutil.copytree(classifier[1], tmp_path, dirs_exist_ok=True)
    if defect == "missing runtime":
        (tmp_path / "runtime.js").unlink()
    else:
        with (tmp_path / "model.js").open("a") as script:
            script.write("MODEL.onnx = MODEL.onnx.slice(0, 400);")
    with open_page(tmp_path, expected_error_count=int(defect == "missing runtime")) as page:
        page.set_input_files("#file", next(iter(classifier[2])))
        expect(page.locator("#status.failed")).to_contain_text("did not load", timeout=TIMEOUT)


@pytest.mark.parametrize("fields", [{"average": "global"}, {"outputs": ["s", "s.u1"]}], ids=str)
def test_the_filter_selects_paths_and_persists(fields, tmp_path):
    net = compile_scattering((24, 32), scales=3, orientations=4, **fields)
    net.save(tmp_path / "model.onnx")
    pixels = np.uint8(255 * generate_natural_image((24, 32)))
    for name in ("first.png", "second.png"):
        Image.fromarray(pixels).save(tmp_path / name)
    outputs = net(pixels) if "outputs" in fields else {"features": net(pixels)}
    coefficients = next(iter(outputs.values()))[0]
    paths = net.paths["s"] if "outputs" in fields else net.paths
    first_order_indices = paths.where(order=1, j1=1)
    expected_indices = {
        "": range(len(paths)),
        "order=1 j1=1": first_order_indices,
        "order=1 j1 = 1": first_order_indices,
        " Order=1, J1=1 ": first_order_indices,
        "order=1 j1=3": [],
        "angle1=4": [],
        "order=1 j1=0, 1,2": paths.where(order=1),
        "order=1;j1=1,angle1=45°": paths.where(order=1, j1=1, angle1=45),
    }
    with open_page(export_bundle("web", tmp_path / "model.onnx", tmp_path / "bundle")) as page:
        section = page.locator("section").first

        def assert_paths_shown(indices):
            count_text = section.locator(".match-count").inner_text()
            assert count_text.startswith(f"{len(indices)} of {len(paths)} match")
            while section.locator("button").is_visible():
                section.locator("button").click()
            texts = section.locator(".row, figure").all_inner_texts()
            maxima = [coefficients[index].max() for index in indices]
            assert [float(text.split()[-1]) for text in texts] == pytest.approx(maxima, rel=1e-3)

        select_file(page, tmp_path / "first.png")
        assert page.locator("section").count() == len(outputs)
        for text, indices in expected_indices.items():
            section.locator("input").fill(text)
            assert_paths_shown(indices)
        select_file(page, tmp_path / "second.png")
        assert section.locator("input").input_value() == text
        assert_paths_shown(indices)


def test_onnxruntime_web_runs_a_uint8_model(classifier, tmp_path):
    network = compile_identity(fit="resize")
    model = encode_base64(save_uint8(network, tmp_path / "m.onnx").read_bytes())
    shapes = [(5, 9, 1), (30, 41, 3), (40, 7, 4), (9, 9, 2)]
    batches = [generate_pixels(1, *shape) for shape in shapes]
    inputs = [[batch.ravel().tolist(), list(batch.shape)] for batch in batches]
    with open_page(classifier[1]) as page:
        page.evaluate("modelReady.then(() => {})")
        (worker,) = page.workers
        worker.evaluate("console.error = () => {}")  # onnxruntime logs the rejected input
        *results, error = worker.evaluate(RUN_UINT8_MODEL, [model, inputs])
    for batch, result in zip(batches[:-1], results, strict=True):
        np.testing.assert_allclose(result, network(convert_to_pil(batch)).ravel(), atol=5e-6)
    assert "cannot be reshaped" in error
