"""Training throughput on a GPU against neuraloperator's default FNO of the same width, modes, depth and batch size.

Each library takes its complete step on samples that are on the device, with TF32 allowed: flowop with its loss and
SOAP, and the peer with a relative L2 loss and AdamW.
"""

import itertools
from functools import partial

import torch
from common import generate_synthetic_pairs, print_header, print_measurement, time_interleaved
from neuralop.models import FNO
from peer import compute_relative_error
from step import CASES, DEPTH, WIDTH, build_model

from flowop.fitting.selection.network import use_lean_gradients
from flowop.messages import format_shape
from flowop.spaces import Grid
from flowop.training import Samples, Stage, Trainer, TrainingConfig

DEVICE = "cuda"
STEP_COUNT = 30
"""A multiple of the interval at which SOAP updates its preconditioner."""
LEARNING_RATE = 1e-4
LARGE_BATCH_CASES = [((64, 64), 16, 32), ((128, 128), 16, 32), ((421, 421), 16, 8)]


def create_trainer(x, y, grid, modes, batch_size, low_precision):
    samples = Samples(x, y, grid, grid)
    config = TrainingConfig([Stage(samples, samples, batch_size, 1.0)], LEARNING_RATE, low_precision)
    return Trainer(build_model("flow", grid, modes).to(DEVICE), config, torch.Generator())


def create_peer_step(x, y, modes, batch_size):
    model = FNO(modes, 1, 1, WIDTH, n_layers=DEPTH).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    x, y = x.movedim(-1, 1), y.movedim(-1, 1)
    batches = itertools.cycle(torch.randperm(len(x), device=DEVICE).split(batch_size))

    def step():
        indices = next(batches)
        optimizer.zero_grad()
        compute_relative_error(model(x[indices]) - y[indices], y[indices]).backward()
        optimizer.step()

    return step


def run_steps(step):
    for _ in range(STEP_COUNT):
        step()
    torch.cuda.synchronize()


def compare_steps(shape, mode_count, batch_size):
    grid, modes = Grid.regular(shape), (mode_count,) * len(shape)
    pairs = generate_synthetic_pairs(4 * batch_size, shape)
    x, y = (torch.from_numpy(values)[..., None].float().to(DEVICE) for values in pairs)
    trainers = [create_trainer(x, y, grid, modes, batch_size, low_precision) for low_precision in (False, True)]
    steps = [create_peer_step(x, y, modes, batch_size), *(trainer.step for trainer in trainers)]
    with use_lean_gradients(torch.nn.ModuleList(trainer.model for trainer in trainers)):
        peer_duration, *durations = time_interleaved([partial(run_steps, step) for step in steps]) / STEP_COUNT
    cells = [f"{duration:.3g}; **{peer_duration / duration:.1f}×**" for duration in durations]
    return batch_size, peer_duration, *cells


def main():
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    print(torch.cuda.get_device_name())
    print_header("Grid; modes", "Batch size", "Peer, ms", "float32, ms", "bfloat16, ms")
    for shape, mode_count, batch_size in CASES + LARGE_BATCH_CASES:
        print_measurement(f"{format_shape(shape)}; {mode_count}", compare_steps, shape, mode_count, batch_size)


if __name__ == "__main__":
    main()
