"""Color scales, and images of fields as data URLs."""

import base64
import io
from typing import NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from flowop.report.rasters import NO_NODE

COLOR_COUNT = 128
MISSING_COLOR = (200, 200, 200)
"""A gray that is in neither color map."""


class ColorScale(NamedTuple):
    """The fields are keywords of matplotlib's `imshow`."""

    cmap: str
    vmin: float
    vmax: float

    @classmethod
    def from_values(cls, truth: np.ndarray) -> Self:
        """Span the truth only, so that an outlier in the prediction does not compress the scale."""
        return cls("viridis", float(np.nanmin(truth)), float(np.nanmax(truth)))

    @classmethod
    def from_errors(cls, error: np.ndarray) -> Self:
        max_error = float(np.nanmax(np.abs(error)))
        return cls("RdBu_r", -max_error, max_error)

    @property
    def colors(self) -> list[str]:
        return [to_hex(color) for color in colormaps[self.cmap](np.linspace(0, 1, 11))]

    @property
    def limits(self) -> list[str]:
        return format_numbers(self.vmin, self.vmax)


def format_numbers(*values: float) -> list[str]:
    """Format the values with enough digits to distinguish them, even on a large offset.

    >>> format_numbers(101300.0, 101325.0)
    ['101300', '101325']
    """
    spread, magnitude = max(values) - min(values), max(map(abs, values))
    digit_count = int(np.clip(3 + np.log10(magnitude / spread), 3, 7)) if spread else 3
    # Adding zero turns −0.0 into 0.0.
    return [f"{value + 0:.{digit_count}g}".replace("-", "−") for value in values]


def encode_data_url(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "png")
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()


def render_field(values: np.ndarray, index_map: np.ndarray, scale: ColorScale) -> str:
    """Return the data URL of an image in which each pixel has the color of its node's value."""
    pixel_values = np.where(index_map == NO_NODE, np.nan, values.ravel()[index_map])[::-1]
    fractions = 0.5 + (pixel_values - (scale.vmin + scale.vmax) / 2) / (scale.vmax - scale.vmin or 1)
    color_indices = np.nan_to_num((fractions * COLOR_COUNT).clip(0, COLOR_COUNT - 1), nan=COLOR_COUNT)
    palette = colormaps[scale.cmap](np.linspace(0, 1, COLOR_COUNT), bytes=True)[:, :3]
    image = Image.fromarray(color_indices.astype(np.uint8))
    image.putpalette([*palette.flat, *MISSING_COLOR])
    return encode_data_url(image)
