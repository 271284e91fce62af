"""How the kernels' cost scales with the number of points, and the memory that activation checkpointing saves."""

import torch
from common import measure_median_seconds, measure_peak_bytes, print_header, print_measurement, run_in_fork

from flowop.flows import Composition, Euler, Flow, Gated, Separation, Split
from flowop.linear import Convolution, DenseKernel, FactorisedSpectral, LowRankKernel, Pointwise, RadiusKernel
from flowop.spaces import Grid, Points

KERNELS = {
    "dense": lambda point_count: DenseKernel(32, 32, 2),
    "convolution": lambda point_count: Convolution(32, 32, 2),
    # About 30 neighbors at any number of points.
    "radius": lambda point_count: RadiusKernel(32, 32, 2, radius=(10 / point_count) ** 0.5),
    "low-rank": lambda point_count: LowRankKernel(32, 32, 2),
}
POINT_COUNTS = {
    "dense": [1000, 4000],
    "convolution": [4000],
    "radius": [1000, 4000, 16000],
    "low-rank": [4000, 16000, 64000],
}
WARM_UP_POINTS = 500
GRID_SHAPE = (64, 64)


def time_kernel(name, point_count):
    kernel, values = KERNELS[name](point_count), torch.randn(4, point_count, 32, requires_grad=True)
    warm_up_space = Points(torch.rand(WARM_UP_POINTS, 2), torch.ones(WARM_UP_POINTS))
    kernel(values[:, :WARM_UP_POINTS], warm_up_space).sum().backward()
    space = Points(torch.rand(point_count, 2), torch.full([point_count], 1 / point_count))
    repeat_count = 5 if name == "low-rank" else 1
    return measure_median_seconds(lambda: kernel(values, space).square().sum().backward(), repeat_count)


def measure_kernel(name, point_count):
    return f"{point_count:,}", *run_in_fork(lambda: time_kernel(name, point_count))


def measure_checkpointing(field_type, scheme):
    grid, values = Grid.regular(GRID_SHAPE), torch.randn(4, *GRID_SHAPE, 32)
    fields = [field_type(Pointwise(32, 32) + FactorisedSpectral(32, 32, (12, 12)))]

    def measure_activations(checkpoint):
        flow = Flow(fields, [1], scheme, 64, checkpoint=checkpoint)
        return measure_peak_bytes(lambda: flow(values, grid).sum().backward())

    plain_bytes = measure_activations(False)
    return round(plain_bytes / 1e6), measure_activations(True) / plain_bytes


def main():
    print_header("Kernel", "Points", "Forward and backward, s", "Added memory, GB")
    for name, point_counts in POINT_COUNTS.items():
        for point_count in point_counts:
            print_measurement(name, measure_kernel, name, point_count)

    print_header("Field, 64 steps", "Activations, MB", "Fraction with checkpointing")
    for field_type, scheme in ((Composition, Euler()), (Separation, Split()), (Gated, Euler())):
        print_measurement(field_type.__name__, measure_checkpointing, field_type, scheme)


if __name__ == "__main__":
    main()
