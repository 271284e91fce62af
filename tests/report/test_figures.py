"""Index maps, images, charts, spectra and the advice."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import flowop
from flowop.io.arguments import read_pairs
from flowop.report import charts, rasters
from flowop.report.advice import format_advice
from flowop.report.frequencies import compute_spectrum
from flowop.report.pictures import ColorScale, render_field
from flowop.report.samples import ScoredSamples


def decode_image(data_url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("RGB"))


def test_decimated_curve_keeps_its_spike():
    x, truth = np.linspace(0, 1, 100_000), np.zeros(100_000)
    prediction = np.where(np.arange(100_000) == 54_321, 1.0, 0)
    error_panel = decode_image(charts.plot_curves(x, truth, prediction, "x"))[340:].astype(int)
    is_red = error_panel[..., 0] - error_panel[..., 1] > 80
    assert is_red.any(1).sum() > 90


@pytest.mark.parametrize("dim", [2, 3])
def test_hole_is_empty_and_other_pixels_show_their_nearest_node(dim):
    cloud = np.stack(np.meshgrid(*[np.linspace(-1, 1, 31)] * dim, indexing="ij"), -1).reshape(-1, dim)
    cloud = cloud[np.hypot(cloud[:, 0] - 0.4, cloud[:, 1]) > 0.3]
    index_map = rasters.rasterize_cloud(cloud, (0, 1), np.zeros(dim))
    x, y = np.meshgrid(*[np.linspace(-1.06, 1.06, rasters.IMAGE_SIZE)] * 2)
    assert (index_map[np.hypot(x - 0.4, y) < 0.22] == rasters.NO_NODE).all()
    is_solid = (np.hypot(x - 0.4, y) > 0.36) & (np.maximum(abs(x), abs(y)) < 1)
    np.testing.assert_allclose(cloud[index_map[is_solid], :2], np.stack([x, y], -1)[is_solid], atol=0.04)


def test_surface_shows_its_near_side():
    sphere = np.random.default_rng(0).normal(size=(2000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    assert np.median(sphere[rasters.rasterize_surface(sphere, (0, 2), -1)[140:160, 140:160], 1]) < -0.95


def test_curvilinear_grid_shows_its_cells():
    radius, angle = np.meshgrid(np.linspace(0.5, 1, 6), np.linspace(0, 2 * np.pi, 61), indexing="ij")
    index_map = rasters.rasterize_curvilinear_grid(np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1))
    assert index_map[150, 150] == rasters.NO_NODE
    assert (radius.flat[index_map[263, 150]], angle.flat[index_map[263, 150]]) == pytest.approx((0.8, np.pi / 2))


def test_nonuniform_grid_is_rendered_to_scale_with_y_up():
    values = np.array([[0.0, 0], [0, 0], [0, 1]])
    index_map = rasters.rasterize_grid(np.array([0.0, 1, 5]), np.array([0.0, 5]))
    image = decode_image(render_field(values, index_map, ColorScale("gray", 0, 1)))
    # The last cell spans 3 to 7 of a width from -0.5 to 7.
    assert (image[:150, 141:] == 255).all()
    assert not image[150:].any()
    assert not image[:, :139].any()


@pytest.mark.parametrize("is_scattered", [False, True])
def test_error_appears_at_its_frequency(is_scattered):
    rng = np.random.default_rng(0)
    positions = rng.random(512) if is_scattered else np.arange(128) / 128
    keywords = {"output_points": positions[:, None]} if is_scattered else {}
    x = rng.normal(size=(12, 1))
    y = x * np.sin(2 * np.pi * positions)
    model = flowop.fit(x, y, model="ridge", periodic="all", quiet=True, **keywords)
    dataset = read_pairs(x, y + 0.1 * x * np.sin(2 * np.pi * 16 * positions), schema=model.schema, **keywords)
    spectrum = compute_spectrum(ScoredSamples.from_model(model, dataset))
    assert spectrum.frequencies[[spectrum.truth.argmax(), spectrum.error.argmax()]].tolist() == [1, 16]
    assert np.linalg.norm(spectrum.error) == pytest.approx(0.1, rel=0.1)


def create_metrics(curve=(), error=0.1, **entries):
    history = [{"progress": (i + 1) / len(curve), "held_out": value} for i, value in enumerate(curve)]
    metrics = {"held_out": {"relative_to_variation": error}, "samples": {"training": 100}, "epochs": 50, "steps": 900}
    return metrics | {"history": history} | entries


CLOSED_FORM = create_metrics(scored_by="leave-one-out")


@pytest.mark.parametrize(
    ("metrics", "error_ratio", "keywords", "expected"),
    [
        (create_metrics([4, 2, 1]), 1.1, {}, "More time would probably help, before more data"),
        (create_metrics([4, 2, 1]), 3, {}, "More data would probably help most, and more time too"),
        (create_metrics([4, 2, 2]), 3, {}, "More data would probably help more than more time"),
        (create_metrics([4, 2, 2]), 1.1, {}, "More data would probably help little"),
        (create_metrics([4, 4, 4], steps=9), 1, {}, "More time would probably help: training was short"),
        (create_metrics([4, 2, 1], error=1e-6), 9, {}, "nearly exact"),
        (create_metrics([4, 2, 1], error=1e-6), 9, {"new_error": 0.2}, "More training data like the new samples"),
        (CLOSED_FORM, 9, {}, "closed-form fit; more data would probably help,"),
        (CLOSED_FORM, 1, {}, "more data would probably help little"),
        (CLOSED_FORM, 9, {"sample_count": 500}, "only 100 of the 500 samples"),
    ],
)
def test_advice_follows_the_learning_curves(metrics, error_ratio, keywords, expected):
    assert expected in format_advice(metrics, error_ratio, **keywords)
