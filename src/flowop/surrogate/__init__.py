"""Inference with a fitted model: predictions, intervals, OOD flags, differentiable modules and ONNX files."""

from flowop.surrogate.base import BaseSurrogate
from flowop.surrogate.dynamics import Dynamics
from flowop.surrogate.loading import load
from flowop.surrogate.pairs import Surrogate

__all__ = ["BaseSurrogate", "Dynamics", "Surrogate", "load"]
