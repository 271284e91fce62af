"""Matplotlib charts. Names from users' files never reach them: the page renders those as text."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from PIL import Image

from flowop.messages import format_percent
from flowop.report.pictures import ColorScale, encode_data_url

BLUE, ORANGE, RED, GRAY, GREEN = "#1f5fa8", "#e07b00", "#b2182b", "#555555", "#1b7f5c"
RANK_MARKERS = {"Best": ("v", GREEN), "Median": ("s", ORANGE), "Worst": ("^", RED), "Only": ("s", ORANGE)}
MAX_CURVE_POINTS = 2000

Line = tuple[Sequence[float] | np.ndarray, Sequence[float | None] | np.ndarray]


def _create_figure(size: tuple[float, float], height_ratios: Sequence[float] = (1,)) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, dpi=170, facecolor="white")
    margins = {"left": 0.2, "right": 0.96, "bottom": 0.46 / size[1], "top": 1 - 0.2 / size[1], "hspace": 0.22}
    panels = figure.subplots(
        len(height_ratios), sharex=True, squeeze=False, height_ratios=height_ratios, gridspec_kw=margins
    )
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=9)
        panel.ticklabel_format(scilimits=(-2, 4))
        panel.grid(color="#e8e8e8")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axis.offsetText.set_fontsize(9)
    return figure, list(panels.flat)


def _encode_figure(figure: Figure) -> str:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return encode_data_url(image.quantize(64, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE))


def _set_log_scale(panel: Axes, axis_name: str) -> None:
    panel.set(**{f"{axis_name}scale": "log"})
    axis = panel.xaxis if axis_name == "x" else panel.yaxis
    decades = np.ptp(np.log10(axis.get_view_interval()))
    log_locator = LogLocator(subs=(1, 2, 5) if decades < 2 else (1,), numticks=8)
    axis.set_major_locator(log_locator if decades > 0.8 else MaxNLocator(4))
    axis.set_minor_locator(NullLocator())
    format_tick = "{:g}".format if axis_name == "x" else format_percent
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))


def plot_fractions(lines: Mapping[str, Line], x_label: str, y_label: str, *, log_x: bool = False) -> str:
    """Return the data URL of a chart of fractions on a logarithmic scale. The first line is the model's."""
    figure, (panel,) = _create_figure((4.2, 3.0))
    styles = zip((BLUE, GRAY, ORANGE, GREEN), ("-", "--", "-.", ":"), strict=True)
    for (label, (x, y)), (color, line_style) in zip(lines.items(), styles, strict=False):
        values = np.array(y, float).clip(1e-10, 1e4)
        panel.plot(x, values, line_style, color=color, label=label, marker="." if len(values) < 16 else "")
    for axis_name in "xy" if log_x else "y":
        _set_log_scale(panel, axis_name)
    panel.set(xlabel=x_label, ylabel=y_label)
    panel.set_position((0.2, 0.155, 0.76, 0.69 if len(lines) > 2 else 0.75))
    figure.legend(loc="upper right", ncols=2, fontsize=9, frameon=False, borderaxespad=0)
    return _encode_figure(figure)


def _decimate_curves(order: np.ndarray, curves: Sequence[np.ndarray]) -> np.ndarray:
    """Return the indices of each curve's minimum and maximum in each bin of `order`, which preserves spikes."""
    signed_curves = [np.nan_to_num(sign * curve, nan=-np.inf) for curve in curves for sign in (1, -1)]
    bins = np.array_split(order, MAX_CURVE_POINTS // 8)
    return np.concatenate([part[np.unique([curve[part].argmax() for curve in signed_curves])] for part in bins])


def plot_curves(x: np.ndarray, truth: np.ndarray, prediction: np.ndarray, x_label: str) -> str:
    """Return the data URL of a chart with the truth and the prediction above, and the error below."""
    order = np.argsort(x)[: np.isfinite(x).sum()]
    if len(order) > MAX_CURVE_POINTS:
        order = _decimate_curves(order, [truth, prediction - truth])
    x, truth, prediction = x[order], truth[order], prediction[order]
    figure, (upper, lower) = _create_figure((3.6, 3.3), (2, 1))
    marker = "." if len(x) < 16 or np.isnan(truth).any() else ""
    upper.plot(x, truth, color=GRAY, linewidth=2.2, marker=marker, markersize=3, label="Truth")
    upper.plot(x, prediction, "--", color=ORANGE, linewidth=1.4, marker=marker, markersize=2, label="Prediction")
    lower.axhline(0, color=GRAY, linewidth=0.6)
    lower.plot(x, prediction - truth, color=RED, linewidth=1.2, marker=marker, markersize=2)
    figure.legend(
        loc="upper right", ncols=2, fontsize=9, frameon=False, borderaxespad=0, borderpad=0.2, columnspacing=1
    )
    lower.yaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
    lower.set(xlabel=x_label, ylabel="Error")
    return _encode_figure(figure)


def plot_parity(truth: np.ndarray, prediction: np.ndarray, ranked_indices: Mapping[str, int]) -> str:
    """Return the data URL of a chart of predicted against true scalars, with the ranked samples marked."""
    figure, (panel,) = _create_figure((3.6, 3.3))
    limits = np.nanmin(truth), np.nanmax(truth)
    panel.plot(limits, limits, color=GRAY, linewidth=0.8)
    panel.plot(truth, prediction, ".", color=BLUE, alpha=0.6)
    for rank, index in ranked_indices.items():
        marker, color = RANK_MARKERS[rank]
        panel.plot(truth[index], prediction[index], marker, color=color, markersize=7, label=rank)
    panel.set(xlabel="Truth", ylabel="Prediction")
    panel.legend(fontsize=9, loc="upper left", framealpha=0.8, edgecolor="none")
    return _encode_figure(figure)


def plot_comparison(rows: Sequence[tuple[str, np.ndarray, np.ndarray, np.ndarray]]) -> Figure:
    """For each (label, input, truth, prediction) on a 2D grid, plot a row of those three fields and the error."""
    figure = Figure(figsize=(12.5, 2.7 * len(rows)), layout="constrained")
    panel_rows = figure.subplots(len(rows), 4, squeeze=False)
    for panels, (label, input_field, truth, prediction) in zip(panel_rows, rows, strict=True):
        error, truth_scale = prediction - truth, ColorScale.from_values(truth)
        fields = [
            ("Input", input_field, ColorScale.from_values(input_field)._replace(cmap="cividis")),
            ("Truth", truth, truth_scale),
            ("Prediction", prediction, truth_scale),
            (f"Error ({np.linalg.norm(error) / np.linalg.norm(truth):.2%})", error, ColorScale.from_errors(error)),
        ]
        for panel, (title, values, scale) in zip(panels, fields, strict=True):
            figure.colorbar(panel.imshow(values.T, origin="lower", **scale._asdict()), ax=panel, format="%.2g")
            panel.set(title=title, xticks=[], yticks=[])
        panels[0].set_ylabel(label)
    return figure
