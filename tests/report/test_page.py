"""The page that `write_report` writes."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote

import h5py
import matplotlib
import numpy as np
import pytest
from PIL import Image

import flowop
from flowop.messages import format_percent
from flowop.report import write_report
from flowop.report.pictures import MISSING_COLOR
from flowop.report.rasters import IMAGE_SIZE

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
TINY_NETWORK = {"model": "flow", "epochs": 1, "width": 4, "depth": 1, "quiet": True}
RIDGE = {"model": "ridge", "quiet": True}
pytestmark = pytest.mark.filterwarnings("ignore:.*no better than the training mean")

UNSAFE_NAMES = ["<script>document.title='run'</script>", '"><img src=x> $\\frac{ {{ 7*7 }} 速度\x1b', "w" * 5000]


class Page(HTMLParser):
    """The text, the cells of each table row, and the images."""

    def __init__(self, path):
        super().__init__()
        self.path, self.text, self.rows, self.images, self.tags = path, "", [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "tr":
            self.rows.append([])
        if tag == "img":
            self.images.append(dict(attributes))

    def handle_data(self, data):
        self.text += data
        if data.strip() and self.tags[-1:] in (["th"], ["td"], ["small"]) and self.rows:
            self.rows[-1].append(data.strip())

    def find_row(self, name):
        return next(row for row in self.rows if row[0].startswith(name))

    def get_missing_masks(self, title):
        """Return, for each image with this title, which of its pixels have no value."""
        contents = [base64.b64decode(image["src"].partition(",")[2]) for image in self.images if image["alt"] == title]
        images = [np.asarray(Image.open(io.BytesIO(content)).convert("RGB")) for content in contents]
        return [(image == MISSING_COLOR).all(-1) for image in images]


def compute_relative_errors(prediction, truth):
    error, truth = (values.reshape(len(truth), -1) for values in (prediction - truth, truth))
    return np.linalg.norm(error, axis=1) / np.linalg.norm(truth, axis=1)


def format_cells(errors):
    return [format_percent(errors["relative_l2"]), format_percent(errors["relative_to_variation"])]


def generate_waves(*shape):
    """Return 30 wave vectors, and their plane waves on a grid."""
    points = np.stack(np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij"), -1)
    wave_vectors = np.random.default_rng(0).uniform(0.5, 1.5, (30, 3))
    return wave_vectors, 2 + np.sin(np.einsum("sd,...d->s...", wave_vectors[:, : len(shape)], points))


@pytest.fixture
def render_page(tmp_path, monkeypatch):
    """A function that writes and parses a report. Its charts are blank, since matplotlib takes most of the time."""
    monkeypatch.setattr("flowop.report.charts._encode_figure", lambda figure: "data:,")

    def render(model, *arrays, held_out=False, numbers=None, **keywords):
        data = arrays[0] if isinstance(arrays[0], flowop.FunctionDataset) else arrays
        write_report(
            model, tmp_path / "report.html", data, keywords, overwrite=True, held_out=held_out, numbers=numbers
        )
        return Page(tmp_path / "report.html")

    return render


def test_new_data_is_scored_and_ranked(flow_surrogate, antiderivative_pairs, render_page):
    x, y = antiderivative_pairs[0][:21], antiderivative_pairs[1][:21].copy()
    y[13] *= -1
    page = render_page(flow_surrogate, x, y, numbers=range(100, 121))
    errors = compute_relative_errors(flow_surrogate.predict(x), y)
    training_mean = flow_surrogate.state.normalizers["output"].mean[:, 0]
    assert page.find_row("This model")[1:] == ["21 samples", *format_cells(flow_surrogate.evaluate(x, y))]
    assert page.find_row("Mean baseline")[2:] == [
        format_percent(compute_relative_errors(training_mean, y).mean()),
        "100%",
    ]
    for rank, index in ("Best", errors.argmin()), ("Median", errors.argsort()[10]), ("Worst", 13):
        assert f"{rank}, {format_percent(errors[index])}: sample {100 + index}" in page.text
    assert "Test error" not in page.text


def test_training_report_shows_only_validation_samples(flow_surrogate, antiderivative_pairs, render_page, monkeypatch):
    metrics = flow_surrogate.metrics
    monkeypatch.setitem(metrics, "test", {"relative_l2": 0.25, "relative_to_variation": 0.5, "samples": 7})
    page = render_page(flow_surrogate, *antiderivative_pairs, held_out=True)
    shown_indices = set(map(int, re.findall(r": sample (\d+)", page.text)))
    assert len(shown_indices) == 3
    assert shown_indices < set(metrics["held_out_rows"])
    assert page.find_row("This model")[2:] == format_cells(metrics["held_out"])
    assert "Test error on 7 samples: 25% relative L2, and 50% of the variation" in page.text
    # The antiderivative is linear.
    assert float(page.find_row("Linear baseline")[2][:-1]) < 0.01
    assert "The linear baseline does better" in page.text


def test_closed_form_shows_its_leave_one_out_predictions(render_page, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 24, 40)).cumsum(-1)
    model = flowop.fit(x, y, **RIDGE)
    indices = model.metrics["held_out_rows"]
    errors = compute_relative_errors(model.validation_predictions.to_arrays("output")["y"], y[indices])
    assert errors.max() > 1.05 * compute_relative_errors(model.predict(x), y).max()
    page = render_page(model, x, y, held_out=True)
    assert f"Worst, {format_percent(errors.max())}: sample {indices[errors.argmax()]}" in page.text
    assert page.find_row("This model")[1] == "24 samples, leave-one-out"
    with pytest.raises(ValueError, match="not those that the model was fitted on"):
        render_page(model, x[:10], y[:10], held_out=True)
    model.save(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="give new data"):
        render_page(flowop.load(tmp_path), x, y, held_out=True)


def test_coverage_is_that_of_the_intervals(render_page):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(160, 12)).cumsum(1)
    y = x[:, ::-1] + 0.1 * rng.normal(size=x.shape)
    model = flowop.fit(x[:80], y[:80], **RIDGE)
    x, y = x[80:] * np.where(np.arange(80) < 4, 20, 1)[:, None], y[80:]
    page = render_page(model, x, y)
    for level in 0.5, 0.8, 0.9, 0.95:
        lower, upper = model.interval(x, level)
        coverage = ((lower <= y) & (y <= upper)).mean()
        width = (upper - lower).mean() / np.abs(model.predict(x) - y).mean()
        assert page.find_row(format_percent(level))[1:] == [format_percent(coverage), f"{width:.3g}×"]
    assert f"Out-of-distribution inputs: {model.unfamiliar(x).sum()} of 80" in page.text


def test_streamed_arrays_are_read_in_part(flow_surrogate, antiderivative_pairs, render_page, monkeypatch, tmp_path):
    monkeypatch.setattr("flowop.report.samples.MAX_SAMPLES", 20)
    monkeypatch.setattr("flowop.data.lazy.MAX_LOADED_BYTES", 2**16)
    read_indices, read_samples = set(), h5py.Dataset.__getitem__

    def record_and_read(array, index):
        read_indices.update(np.arange(len(array))[index[0]].tolist())
        return read_samples(array, index)

    with h5py.File(tmp_path / "data.h5", "w") as file:
        x, y = (np.tile(values, (100, 1)) for values in antiderivative_pairs)
        arrays = file.create_dataset("x", data=x, chunks=(1, 33)), file.create_dataset("y", data=y, chunks=(1, 33))
        monkeypatch.setattr(h5py.Dataset, "__getitem__", record_and_read)
        assert "a random 20 of the 12,000 samples" in render_page(flow_surrogate, *arrays).text
    assert 20 <= len(read_indices) < 600


def test_masked_outputs_in_any_layout_are_scored_as_by_evaluate(render_page):
    x, u = generate_waves(9, 7)
    mask = np.random.default_rng(1).random(u.shape) < 0.8
    y = {"u": np.where(mask, u, 1e9).transpose(1, 2, 0), "peak": u.max((1, 2))}
    keywords = {"mask": {"u": mask.transpose(1, 2, 0)}}
    model = flowop.fit(x, y, axes={"x": "sc", "u": "xys", "peak": "s"}, **keywords, **TINY_NETWORK)
    page, errors = render_page(model, x, y, **keywords), model.evaluate(x, y, **keywords)
    assert page.find_row("This model")[2:] == format_cells(errors)
    assert page.find_row("peak")[1:] == format_cells(errors["by_output"]["peak"])
    worst_index = int(page.find_row("Worst")[1].split()[1])
    assert float(page.find_row("Worst")[2]) == pytest.approx(y["peak"][worst_index], rel=1e-2)
    assert page.get_missing_masks("Error")[-1].mean() == pytest.approx(1 - mask[worst_index].mean(), abs=0.01)
    assert "missing" in render_page(model, x, y, held_out=True, **keywords).find_row("Linear baseline")[1]


def test_ragged_clouds_are_scored_as_by_evaluate(render_page):
    rng = np.random.default_rng(0)
    points = [rng.random((size, 2)) for size in rng.integers(40, 60, 8)]
    x = [np.sin(cloud.sum(1) * rng.random()) for cloud in points]
    y = [1 + values**2 for values in x]
    model = flowop.fit(x, y, input_points=points, **TINY_NETWORK)
    page = render_page(model, x, y, input_points=points)
    assert page.find_row("This model")[2:] == format_cells(model.evaluate(x, y, input_points=points))


def test_steps_apply_to_the_predictions(antiderivative_pairs, render_page):
    x, y = (array[:20] for array in antiderivative_pairs)
    model = flowop.fit(x, y, continuous=True, **TINY_NETWORK)
    page = render_page(model, x, model.predict(x, steps=1), steps=1)
    assert page.find_row("This model")[2] == "0%"


@pytest.mark.parametrize("history", [1, 2])
def test_trajectories_are_compared_with_persistence_and_a_linear_step(render_page, history):
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 5)
    forcing = rng.normal(size=(20, 5, 1))
    u = rng.normal(size=(20, 1, 8)).cumsum(-1) * np.exp(-times)[:, None] + forcing
    keywords = {"times": times, "forcing": forcing}
    model = flowop.fit_trajectories(u, history=history, **keywords, **TINY_NETWORK)
    assert render_page(model, u, **keywords).find_row("This model")[2:] == format_cells(model.evaluate(u, **keywords))
    page, validation = render_page(model, u, held_out=True, **keywords), u[model.metrics["held_out_rows"]]
    persistence_errors = compute_relative_errors(validation[:, history - 1, None], validation[:, history:])
    assert page.find_row("Persistence")[2] == format_percent(persistence_errors.mean())
    assert float(page.find_row("Linear baseline")[2][:-1]) < 0.01


def test_volume_is_sliced_through_its_largest_error(render_page):
    x, u = generate_waves(9, 9, 9)
    model = flowop.fit(x, u, **RIDGE)
    u[0, 2, 4, 6] += 5
    text = render_page(model, x[:1], u[:1]).text
    assert re.findall(r"Slice at (\w) = ([\d.]+)", text) == [("z", "0.75"), ("y", "0.5"), ("x", "0.25")]


def test_complex_output_with_a_category_and_inputs_on_different_grids(render_page):
    rng = np.random.default_rng(0)
    coefficients, material = rng.normal(size=(2, 40, 1)), rng.choice(["steel", "brass"], 40)
    x = {
        "source": coefficients[0][..., None] * np.outer(np.linspace(1, 2, 12), np.linspace(1, 2, 12)),
        "coarse": coefficients[1][..., None] * np.outer(np.linspace(2, 1, 6), np.linspace(1, 2, 6)),
        "material": material,
    }
    y = x["source"] * np.where(material == "steel", 1 + 2j, 1j)[:, None, None] + coefficients[1][..., None]
    model = flowop.fit(x, y, **RIDGE)
    page = render_page(model, x, y)
    assert page.find_row("This model")[2] == format_percent(compute_relative_errors(model.predict(x), y).mean())
    assert re.findall(r"y (\w+) part", page.text) == ["real", "imaginary"]
    assert "source, coarse, material → y" in render_page(model, x, y, held_out=True).text


def test_point_and_cell_outputs_of_named_meshes(render_page, tmp_path):
    pyvista = pytest.importorskip("pyvista")
    for index, width in enumerate(np.linspace(1, 1.3, 7)):
        mesh = pyvista.Plane(i_size=width, i_resolution=8 + index, j_resolution=8)
        mesh.clear_data()
        mesh.point_data["height"] = width + mesh.points[:, 0]
        mesh.cell_data["stress"] = width + mesh.cell_centers().points[:, 1]
        mesh.save(tmp_path / f"plate_{index}.vtp")
    paths, outputs = sorted(tmp_path.glob("*.vtp")), ["height", "cell/stress"]
    dataset = flowop.load_dataset(paths, output=outputs, split="1::3")
    model = flowop.fit(dataset, **TINY_NETWORK)
    shown = re.findall(r": sample (\d) \(plate_(\d)\)", render_page(model, dataset, held_out=True).text)
    assert set(shown) == {("1", "1"), ("4", "4")}

    new_dataset = flowop.load_dataset(paths[:3], like=model)
    page, errors = render_page(model, new_dataset), model.evaluate(new_dataset)
    assert [page.find_row(name)[1:] for name in outputs] == [
        format_cells(errors["by_output"][name]) for name in outputs
    ]
    masks = page.get_missing_masks("Truth")
    assert len(masks) == 6
    assert not any(mask[30:-30, 30:-30].any() for mask in masks)


def test_test_samples_lead_and_constant_components_are_skipped(render_page):
    xarray = pytest.importorskip("xarray")
    wave_vectors, u = generate_waves(8, 8)
    roundoff = 1e-17 * np.random.default_rng(1).normal(size=u.shape)
    values, dimensions = np.stack([u, u**2, roundoff], -1), ("sample", "x", "y", "component")
    data = xarray.Dataset({"k": (("sample", "feature"), wave_vectors), "velocity": (dimensions, values)})
    data = data.assign_coords(component=["axial", "radial", "swirl"])
    dataset = flowop.load_dataset(data, input="k", output="velocity", split="24:")
    model = flowop.fit(dataset, **RIDGE)
    page, errors = render_page(model, dataset, held_out=True), model.metrics["test"]
    assert page.text.index("Test error on 6 samples") < page.text.index("Leave-one-out error")
    assert page.find_row("This model")[1:] == ["6 test samples", *format_cells(errors)]
    assert page.find_row("velocity[radial]")[1] == f"{errors['by_component']['radial']['rmse']:.3g}"
    assert min(map(int, re.findall(r": sample (\d+)", page.text))) >= 24
    assert re.findall(r"<h3>velocity <small>(\w+)", page.path.read_text(encoding="utf-8")) == ["axial", "radial"]
    assert "because constant: velocity swirl." in page.text
    assert "[swirl]" not in page.text


def test_baseline_warning_precedes_the_errors_even_if_the_prediction_fails(render_page, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 16, 64))
    model = flowop.fit(x, y, **TINY_NETWORK)
    text = render_page(model, x, y, held_out=True).text
    assert text.index("no better than the training mean") < text.index("relative L2")

    def raise_divergence(*_):
        raise ValueError("sample 3 has diverged")

    monkeypatch.setattr(model, "predict_dataset", raise_divergence)
    text = render_page(model, x, y, held_out=True).text
    assert text.index("no better than") < text.index("sample 3 has diverged") < text.index("relative L2")


def test_invalid_arguments_are_rejected_and_an_existing_file_is_kept(flow_surrogate, antiderivative_pairs, tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(TypeError, match="did you mean 'mask'"):
        write_report(flow_surrogate, path, antiderivative_pairs, {"masks": "nan"})
    with pytest.raises(ValueError, match="numbers has 3 entries, expected 120"):
        write_report(flow_surrogate, path, antiderivative_pairs, {}, numbers=[1, 2, 3])
    path.write_text("user data")
    with pytest.raises(ValueError, match="exists"):
        write_report(flow_surrogate, path, antiderivative_pairs, {})
    assert path.read_text() == "user data"


def test_model_of_an_earlier_release_has_a_report(render_page):
    directory = Path(__file__).parents[1] / "fixtures/format-1"
    with np.load(directory / "expected.npz") as expected:
        page = render_page(flowop.load(directory / "flow.safetensors"), expected["x"], 2 * expected["flow"])
    assert page.find_row("This model")[2] == "50%"


@pytest.fixture(scope="module")
def page_with_unsafe_names(tmp_path_factory):
    wave_vectors, u = generate_waves(8, 8)
    x, y = {UNSAFE_NAMES[0]: wave_vectors}, {UNSAFE_NAMES[1]: u, UNSAFE_NAMES[2]: u.max((1, 2))}
    path = tmp_path_factory.mktemp("page") / "report.html"
    with matplotlib.rc_context({"text.usetex": True}):
        write_report(flowop.fit(x, y, **RIDGE), path, (x, y), {}, held_out=True)
    return Page(path)


def test_names_are_escaped_and_nothing_is_fetched(page_with_unsafe_names):
    page = page_with_unsafe_names
    assert UNSAFE_NAMES[0] in page.text
    assert UNSAFE_NAMES[1].replace("\x1b", "\N{REPLACEMENT CHARACTER}") in page.text
    assert "w" * 100 not in page.text
    assert "script" not in page.tags
    source = page.path.read_text(encoding="utf-8")
    assert set(re.findall(r'(?:src|href)="(.{5})', source)) == {"data:"}
    assert not re.search(r"url\(|@import|://", source)


# The report forbids scripts, so another page inspects it in a frame of a phone's width.
PROBE = """<!doctype html><meta charset="utf-8"><iframe src="report.html" width="360"></iframe><pre></pre><script>
onload = () => { const page = frames[0].document; document.querySelector("pre").textContent = encodeURIComponent(
  JSON.stringify({
    widths: [...page.images].map(image => image.naturalWidth), scripts: page.scripts.length, title: page.title,
    heading: page.querySelector("h1").innerText, fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth }))
}</script>"""


@pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome on the PATH")
def test_browser_renders_every_image_at_phone_width_and_runs_no_script(page_with_unsafe_names, tmp_path):
    probe_path = page_with_unsafe_names.path.with_name("probe.html")
    probe_path.write_text(PROBE)
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "allow-file-access-from-files", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["dump-dom"] + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags), probe_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    measured = json.loads(unquote(re.search("<pre>(.*)</pre>", dom)[1]))
    assert len(measured["widths"]) == len(page_with_unsafe_names.images) == 11
    assert min(measured["widths"]) >= IMAGE_SIZE
    assert measured["heading"].startswith(UNSAFE_NAMES[0])
    assert measured["title"].startswith("flowop report")
    assert (measured["scripts"], measured["fetched"], measured["overflow"]) == (0, 0, 0)
