"""A training step against neuraloperator's default FNO of the same width, modes and depth, with the same optimizer."""

import argparse

import torch
from common import measure_peak_bytes, print_header, print_measurement, time_interleaved
from neuralop.models import FNO
from torch.utils.flop_counter import FlopCounterMode

from flowop.fitting.selection.network import use_lean_gradients
from flowop.heap import raise_mmap_threshold
from flowop.messages import format_shape
from flowop.models.architecture import Architecture
from flowop.models.registry import get_spec
from flowop.spaces import Grid
from flowop.surrogate.devices import has_fast_bfloat16

WIDTH, DEPTH = 32, 4
CASES = [
    ((8192,), 16, 8),
    ((8192,), 256, 8),
    ((8192,), 1024, 8),
    ((16, 16), 16, 8),
    ((64, 64), 16, 8),
    ((64, 64), 48, 8),
    ((85, 85), 16, 8),
    ((421, 421), 16, 1),
    ((64, 64, 64), 16, 1),
]
"""The grid's shape, the modes along each axis, and the batch size."""
MATRIX_SIZE = 2048


class TrainingStep:
    def __init__(self, model, x, *spaces, low_precision=False):
        self.model, self.x, self.spaces, self.low_precision = model, x, spaces, low_precision
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def compute_gradients(self):
        with torch.autocast(self.x.device.type, torch.bfloat16, enabled=self.low_precision):
            loss = self.model(self.x, *self.spaces).square().mean()
        loss.backward()

    def __call__(self):
        self.optimizer.zero_grad()
        self.compute_gradients()
        self.optimizer.step()


def build_model(name, grid, modes):
    config = get_spec(name).create_config(width=WIDTH, depth=DEPTH, modes=modes)
    return Architecture(name, grid, grid, 1, 1, config).build()


def measure_matmul_rate():
    """Return the floating-point operations per millisecond of a large float32 matrix product."""
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    return 2 * MATRIX_SIZE**3 / time_interleaved([lambda: matrix @ matrix])[0]


def compare_steps(name, shape, mode_count, batch_size):
    grid, modes, x = Grid.regular(shape), (mode_count,) * len(shape), torch.randn(batch_size, *shape, 1)
    model = build_model(name, grid, modes)
    # flowop's FNO has no channel MLP, so in that comparison the peer's has none either.
    peer_model = FNO(modes, 1, 1, WIDTH, n_layers=DEPTH, use_channel_mlp=name != "fno")
    peer_step, steps = TrainingStep(peer_model, x.movedim(-1, 1)), [TrainingStep(model, x, grid)]
    if has_fast_bfloat16(x.device):
        steps.append(TrainingStep(model, x, grid, low_precision=True))
    with use_lean_gradients(model):
        peer_duration, *durations = time_interleaved([peer_step, *steps])
        memory_ratio = measure_peak_bytes(steps[0].compute_gradients) / measure_peak_bytes(peer_step.compute_gradients)
        with FlopCounterMode(display=False) as counter:
            steps[0].compute_gradients()
    cells = [f"{duration:.0f}; **{peer_duration / duration:.1f}×**" for duration in durations]
    utilization = counter.get_total_flops() / durations[0] / measure_matmul_rate()
    return batch_size, round(peer_duration), *[*cells, ""][:2], f"{memory_ratio:.2f}", f"{utilization:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["flow", "fno"], default="flow")
    options = parser.parse_args()
    raise_mmap_threshold()
    print(f"A float32 matrix product of size {MATRIX_SIZE} runs at {measure_matmul_rate() / 1e6:.0f} GFLOP/s.")
    print_header("Grid; modes", "Batch size", "Peer, ms", "float32, ms", "bfloat16, ms", "Memory ratio", "Utilization")
    for shape, mode_count, batch_size in CASES:
        title = f"{format_shape(shape)}; {mode_count}"
        print_measurement(title, compare_steps, options.model, shape, mode_count, batch_size)


if __name__ == "__main__":
    main()
