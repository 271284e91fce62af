"""Every option of a fit, declared once for Python, the command line and TOML files."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Literal, NoReturn, get_args, get_origin, get_type_hints

from flowop.messages import format_option, format_suggestion

Nodes = Literal["ends", "centres", "periodic"]
INTEGER_RANGES = {
    "epochs": (1, 10**9),
    "seed": (0, 2**63 - 1),
    "width": (1, 1024),
    "depth": (1, 128),
    "history": (1, 64),
    "modes": (1, 4096),
    "batch": (1, 10**9),
    "folds": (1, 20),
}


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    seconds: float | None = None
    """Train for this long, counted from when the data is open."""
    epochs: int | None = None
    """Train for this many passes over the data, reproducibly. By default, the size of the data sets it."""
    model: str = "auto"
    """The kind of model.

    One of auto, flow, composition, separation, basis, fno, deeponet, integral-kernel, pure-integral, driven, ridge
    and kernel-ridge.
    """
    seed: int = 0
    """Seeds the weights, the order of the samples and the validation split."""
    continuous: bool = False
    """Train a flow that is accurate at any step count from 4 up."""
    history: int = 1
    """For trajectories: how many frames, up to the current one, each step sees."""
    quiet: bool = False
    """Print neither how the data was read nor the progress."""

    positive: list[str] | None = None
    """An output that cannot be negative. Repeat this for several."""
    outliers: Literal["error", "mask", "keep"] = "error"
    """What to do with values, such as -9999, that are far from all others: stop, treat them as missing, or fit them."""

    symmetry: list[str] | None = None
    """The map's symmetries, for augmentation: flip, swap, square (both) or shift; or as in flip-x, swap-xy."""
    vectors: list[str] | None = None
    """For symmetry: each array (u), or list of components (vx,vy or u:0,u:1), that is a vector; or none.

    By default, the functions with a channel for each of two or three axes.
    """
    odd: list[str] | None = None
    """For symmetry: the arrays or channels that also change sign under a reflection, such as a vorticity."""

    width: int | None = None
    """Latent channels. This and the next four are chosen from the data and the budget by default."""
    depth: int | None = None
    """Segments of a flow, or layers."""
    modes: int | None = None
    """Sines and cosines along each axis."""
    batch: int | None = None
    """Samples in a training step."""
    learning_rate: float | None = None
    """The peak learning rate."""
    reserve: float | None = None
    """The fraction of the samples that a network leaves out as a calibration set for its intervals.

    By default 7% if there are enough samples, else none.
    """
    folds: int | None = None
    """Estimate a network's error by K-fold cross-validation. 1 asks for a single validation split.

    By default it is chosen from the number of samples.
    """
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision of training. Prediction is always in float32."""
    device: str | None = None
    """A PyTorch device, such as cpu or cuda:1. By default a CUDA GPU if there is one."""

    slope: float = 0.1
    """For composition and separation: the slope of the leaky ReLU."""
    basis: Literal["pod", "fourier", "cosine"] = "pod"
    """For basis: the orthonormal functions."""
    inner_product: Literal["L2", "H1"] = "L2"
    """For basis: the inner product in which they are orthonormal."""
    tolerance: float = 1e-3
    """For basis: the relative truncation error that sets the ranks."""
    kernel: Literal["low-rank", "dense", "radius"] = "low-rank"
    """For integral-kernel: the form of the kernels."""
    radius: float = 0.2
    """For the radius kernel: its radius, as a fraction of the domain's longest side."""

    def __post_init__(self) -> None:
        if self.seconds is not None and self.epochs is not None:
            raise ValueError(f"give {format_option('seconds')} or {format_option('epochs')}, not both")
        self._check_numbers()
        for name, hint in get_type_hints(FitOptions).items():
            if get_origin(hint) is Literal and (value := getattr(self, name)) not in (choices := get_args(hint)):
                self._reject(name, f"one of {', '.join(choices)}{format_suggestion(str(value), choices)}")
        for name in ("positive", "symmetry", "vectors", "odd"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, [value] if isinstance(value, str) else list(value))
        if (self.vectors or self.odd) and not self.symmetry:
            vectors, odd, symmetry = map(format_option, ("vectors", "odd", "symmetry"))
            raise ValueError(f"{vectors} and {odd} only say how a symmetry acts: give {symmetry} too")

    def _check_numbers(self) -> None:
        for name in ("seconds", "learning_rate", "tolerance", "radius"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                self._reject(name, "a positive and finite number")
        for name, (minimum, maximum) in INTEGER_RANGES.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
                self._reject(name, f"an integer in [{minimum}, {maximum}]")
        if self.reserve is not None and not 0 <= self.reserve <= 0.5:
            self._reject("reserve", "a fraction in [0, 0.5]")
        if not math.isfinite(self.slope) or self.slope == 1:
            self._reject("slope", "a finite number other than 1, which would make the model affine")

    def _reject(self, name: str, expected: str) -> NoReturn:
        raise ValueError(f"{format_option(name, getattr(self, name))}: expected {expected}")


FIT_KEYWORDS = tuple(field.name for field in fields(FitOptions))
