"""Kinds of data at several sizes, and how flowop and the peer fit and predict each."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import peer
import peer_gino
import peer_rollout
import torch
import torch._dynamo  # Otherwise the first optimizer imports it, within the peer's measured time.
from common import generate_synthetic_clouds, generate_synthetic_pairs, run_in_fork

from flowop import fit, fit_trajectories
from flowop.heap import raise_mmap_threshold

FRAME_COUNT = 11


def patch_epoch_budget(peer_module, epochs):
    """Return a context in which the module's fit runs for `epochs` instead of a time budget."""

    def train_for_epochs(model, compute_loss, sample_count, start_time, seconds, settings):
        raise_mmap_threshold()
        optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate)
        for _ in range(epochs):
            for indices in torch.randperm(sample_count).split(settings.batch_size):
                peer.apply_gradients(model, optimizer, compute_loss(indices))
        model.eval()

    return mock.patch.object(peer_module, "train_model", train_for_epochs)


@dataclass(frozen=True)
class GridCase:
    shape: tuple[int, ...]
    sample_count: int
    epochs: int = 1

    def generate_arrays(self):
        """Return the arrays, under the names that the command line finds without options."""
        x, y = generate_synthetic_pairs(self.sample_count, self.shape)
        return {"x": x, "y": y}

    def get_arguments(self, arrays):
        """Return the positional and keyword arguments of `fit` and `evaluate`."""
        return (arrays["x"], arrays["y"]), {}

    def fit(self, arrays, model="flow"):
        arguments, keywords = self.get_arguments(arrays)
        return fit(*arguments, **keywords, model=model, epochs=self.epochs, quiet=True)

    def predict(self, surrogate, arrays):
        return surrogate.predict(arrays["x"])

    def fit_peer(self, arrays):
        """Return a function that predicts the outputs of `arrays`."""
        settings = peer.SETTINGS["burgers" if len(self.shape) == 1 else "darcy"]
        with patch_epoch_budget(peer, self.epochs):
            predict = peer.fit_fno(arrays["x"], arrays["y"], None, settings)
        return lambda: predict(arrays["x"])


class CloudCase(GridCase):
    """Both libraries predict on the mirrored clouds, so that neither can reuse a neighbor search."""

    def generate_arrays(self):
        return generate_synthetic_clouds(self.sample_count, *self.shape)

    def get_arguments(self, arrays):
        return (arrays["x"], arrays["y"]), {"input_points": arrays["points"]}

    def predict(self, surrogate, arrays):
        return surrogate.predict(arrays["x"], input_points=1 - arrays["points"])

    def fit_peer(self, arrays):
        x, y, points = arrays["x"], arrays["y"], arrays["points"]
        settings = peer_gino.GinoSettings()
        distances = peer_gino.compute_point_distances(points, settings.grid)
        with patch_epoch_budget(peer_gino, self.epochs):
            predict = peer_gino.fit_gino(x, y, points, distances, None, settings)
        return lambda: predict(x, 1 - points, peer_gino.compute_point_distances(1 - points, settings.grid))


class TrajectoryCase(GridCase):
    def generate_arrays(self):
        first, last = generate_synthetic_pairs(self.sample_count, self.shape)
        times = np.linspace(0, 1, FRAME_COUNT, dtype=np.float32)
        return {"u": np.stack([last + (first - last) * np.exp(-3 * time) for time in times], 1), "t": times}

    def get_arguments(self, arrays):
        return (arrays["u"],), {"times": arrays["t"]}

    def fit(self, arrays, model="flow"):
        return fit_trajectories(arrays["u"], times=arrays["t"], model=model, epochs=self.epochs, quiet=True)

    def predict(self, surrogate, arrays):
        return surrogate.rollout(arrays["u"][:, 0], arrays["t"])

    def fit_peer(self, arrays):
        settings = peer_rollout.SETTINGS["burgers" if len(self.shape) == 1 else "navier-stokes"]
        with patch_epoch_budget(peer_rollout, self.epochs):
            roll_out = peer_rollout.fit_autoregressive_fno(arrays["u"], None, settings)
        return lambda: roll_out(arrays["u"][:, 0])


GRID_CASES = {
    "8192": GridCase((8192,), 64),
    "16²": GridCase((16, 16), 400),
    "85²": GridCase((85, 85), 64),
    "421²": GridCase((421, 421), 8),
    "64³": GridCase((64, 64, 64), 6),
}
CLOUD_CASES = {f"Clouds of {point_count:,}": CloudCase((point_count,), 4) for point_count in (1000, 10_000, 100_000)}
TRAJECTORY_CASES = {"Rollouts at 256": TrajectoryCase((256,), 64), "Rollouts at 64²": TrajectoryCase((64, 64), 16)}
CASES = GRID_CASES | CLOUD_CASES | TRAJECTORY_CASES


def ensure_model_file(case, directory, model="flow"):
    """Return the path of a model fitted to `case`. The first call fits it."""
    path = directory / f"{type(case).__name__}-{'x'.join(map(str, case.shape))}-{model}.safetensors"
    if not path.exists():
        run_in_fork(lambda: str(case.fit(case.generate_arrays(), model).save(path)))
    return path
