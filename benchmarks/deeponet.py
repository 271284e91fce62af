"""`deeponet` for T seconds against DeepXDE's DeepONet for 2 T, with the best of a few settings for the peer."""

import os
import time
from contextlib import redirect_stdout
from io import StringIO
from typing import NamedTuple

import torch
from common import compute_error, get_peer_learning_rate, load_split, print_header, print_row

import flowop


class Settings(NamedTuple):
    width: int
    hidden_layer_count: int
    activation: str
    learning_rate: float
    batch_size: int | None


SECONDS = 5
# The first is that of DeepXDE's example.
SETTINGS = [
    Settings(40, 1, "relu", 1e-3, None),
    Settings(128, 3, "relu", 3e-3, 64),
    Settings(128, 3, "gelu", 3e-3, 64),
    Settings(64, 2, "gelu", 1e-2, 128),
]


def fit_deepxde(x, y, seconds, settings):
    # DeepXDE reads its backend on import.
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    class TimeSchedule(deepxde.callbacks.Callback):
        def on_epoch_begin(self):
            progress = (time.perf_counter() - start_time) / seconds
            self.model.opt.param_groups[0]["lr"] = get_peer_learning_rate(settings.learning_rate, progress)
            self.model.stop_training = progress >= 1

    deepxde.config.set_random_seed(0)
    start_time = time.perf_counter()
    nodes = torch.linspace(-1, 1, y.shape[1])[:, None].numpy()
    x_scale, y_scale = x.std(), y.std()
    dataset = deepxde.data.TripleCartesianProd((x / x_scale, nodes), y / y_scale, (x[:2], nodes), y[:2])
    widths = [settings.width] * (settings.hidden_layer_count + 1)
    network = deepxde.nn.DeepONetCartesianProd(
        [x.shape[1], *widths], [1, *widths], settings.activation, "Glorot normal"
    )
    model = deepxde.Model(dataset, network)
    with redirect_stdout(StringIO()):
        model.compile("adam", lr=settings.learning_rate)
        model.train(iterations=10**9, batch_size=settings.batch_size, display_every=10**9, callbacks=[TimeSchedule()])
    return lambda inputs: model.predict((inputs / x_scale, nodes)) * y_scale


def main():
    peer_seconds = 2 * SECONDS
    print_header("Problem", f"flowop in {SECONDS} s, %", f"DeepXDE in {peer_seconds} s, %", "Its other settings, %")
    for problem, generator_settings in {"antiderivative": {}, "burgers": {"resolution": 128}}.items():
        training, test = load_split(problem, **generator_settings)
        surrogate = flowop.fit(*training, model="deeponet", seconds=SECONDS, quiet=True)
        peer_errors = [compute_error(fit_deepxde(*training, peer_seconds, settings), test) for settings in SETTINGS]
        best_error, *other_errors = sorted(peer_errors)
        others = ", ".join(f"{error:.3g}" for error in other_errors)
        print_row(problem, compute_error(surrogate.predict, test), best_error, others)


if __name__ == "__main__":
    main()
