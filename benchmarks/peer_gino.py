"""neuraloperator's GINO on per-sample meshes, with the best settings found for it.

Three changes make it faster than as installed, and change no value. Each sample's neighbor search is cached. The
neighbors are summed in one call, as with the optional torch_scatter, instead of in a Python loop. And the latent FNO
takes a whole batch, whereas `GINO.forward` takes one geometry at a time.
"""

import time
from dataclasses import dataclass

import numpy as np
import torch
from neuralop.layers import integral_transform
from neuralop.models import GINO
from peer import train_model
from scipy.spatial import KDTree


@dataclass(frozen=True)
class GinoSettings:
    latent_size: int = 32
    margin: float = 0.05
    """How far the latent grid extends beyond the unit square."""
    in_radius: float = 1.2
    out_radius: float = 2.8
    """Both radii are in cells of the latent grid."""
    weighting_function: str = "quadr"
    kernel_widths: tuple[int, ...] = (16,)
    width: int = 16
    modes: int = 12
    depth: int = 4
    batch_size: int = 1
    learning_rate: float = 1e-2

    @property
    def grid(self):
        axis = np.linspace(-self.margin, 1 + self.margin, self.latent_size, dtype=np.float32)
        return np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)


def reduce_segments(values, splits, reduction, use_scatter):
    counts = splits[0].diff()
    totals = values.new_zeros(len(counts), values.shape[-1]).index_add(0, torch.repeat_interleave(counts), values[0])
    return (totals / counts.clamp(min=1)[:, None] if reduction == "mean" else totals)[None]


integral_transform.segment_csr = reduce_segments


class CachedNeighborSearch(torch.nn.Module):
    """A neighbor search that runs once for each pair of point sets."""

    def __init__(self, search):
        super().__init__()
        self.search, self.cache = search, {}

    def forward(self, data, queries, radius):
        key = data.numpy().tobytes(), queries.numpy().tobytes()
        if key not in self.cache:
            self.cache[key] = self.search(data, queries, radius)
        return self.cache[key]


def build_gino(settings):
    cell_width = (1 + 2 * settings.margin) / (settings.latent_size - 1)
    model = GINO(
        in_channels=2,
        out_channels=1,
        latent_feature_channels=4,
        projection_channel_ratio=2,
        gno_coord_dim=2,
        in_gno_radius=settings.in_radius * cell_width,
        out_gno_radius=settings.out_radius * cell_width,
        gno_weighting_function=settings.weighting_function,
        gno_weight_function_scale=1 / settings.out_radius**2,
        in_gno_pos_embed_type=None,
        out_gno_pos_embed_type=None,
        gno_embed_channels=0,
        in_gno_channel_mlp_hidden_layers=list(settings.kernel_widths),
        out_gno_channel_mlp_hidden_layers=list(settings.kernel_widths),
        gno_use_open3d=False,
        fno_in_channels=2,
        fno_n_modes=(settings.modes,) * 2,
        fno_hidden_channels=settings.width,
        fno_n_layers=settings.depth,
    )
    for block in (model.gno_in, model.gno_out):
        block.neighbor_search = CachedNeighborSearch(block.neighbor_search)
    return model


def forward_batch(model, values, clouds, grid, features):
    """Run the steps of `GINO.forward` on lists with one tensor of values and one of points for each sample."""
    nodes = grid.flatten(0, 1)
    encoded = [model.gno_in(y=cloud, x=nodes, f_y=field[None]) for cloud, field in zip(clouds, values, strict=True)]
    latent = model.latent_embedding(torch.cat([torch.cat(encoded).unflatten(1, grid.shape[:2]), features], dim=-1))
    fields = latent.flatten(2).mT.contiguous().split(1)
    decoded = [model.gno_out(y=nodes, x=cloud, f_y=field) for cloud, field in zip(clouds, fields, strict=True)]
    return [model.projection(output.mT)[0, 0] for output in decoded]


def remove_padding(array):
    point_count = np.isfinite(array.reshape(len(array), -1)[:, 0]).sum()
    return torch.as_tensor(array[:point_count])


def compute_point_distances(clouds, grid):
    """Return the distance from `grid` to each cloud's nearest point, which needs only the data that flowop gets."""
    return np.stack([KDTree(points[np.isfinite(points[:, 0])]).query(grid)[0] for points in clouds])


def fit_gino(x, y, points, distances, seconds, settings, seed=0):
    """Train on NaN-padded arrays, and return the prediction function of x, points and distances.

    `distances`, of shape (samples, latent_size, latent_size), describes the geometry on `settings.grid`.
    """
    torch.manual_seed(seed)
    start_time = time.perf_counter()
    x_mean, x_scale, y_mean, y_scale = map(float, (np.nanmean(x), np.nanstd(x), np.nanmean(y), np.nanstd(y)))
    distance_scale, grid = float(distances.std()), torch.as_tensor(settings.grid)
    model = build_gino(settings)

    def forward(inputs, clouds, cloud_distances):
        normalized = [(remove_padding(sample) - x_mean) / x_scale for sample in inputs]
        values = [torch.stack([sample, torch.ones_like(sample)], dim=-1) for sample in normalized]
        distance = torch.as_tensor(cloud_distances, dtype=torch.float32)[..., None]
        positions = (2 * grid - 1).expand(len(distance), -1, -1, -1)
        features = torch.cat([distance / distance_scale, torch.tanh(distance * settings.latent_size), positions], -1)
        outputs = forward_batch(model, values, [remove_padding(cloud) for cloud in clouds], grid, features)
        return [output * y_scale + y_mean for output in outputs]

    def compute_loss(indices):
        indices = indices.numpy()
        outputs = forward(x[indices], points[indices], distances[indices])
        pairs = zip(outputs, map(remove_padding, y[indices]), strict=True)
        return sum((output - truth).norm() / truth.norm() for output, truth in pairs) / len(indices)

    @torch.no_grad()
    def predict(inputs, clouds, cloud_distances):
        prediction = np.full_like(inputs, np.nan)
        prediction[np.isfinite(inputs)] = torch.cat(forward(inputs, clouds, cloud_distances)).numpy()
        return prediction

    train_model(model, compute_loss, len(x), start_time, seconds, settings)
    return predict
