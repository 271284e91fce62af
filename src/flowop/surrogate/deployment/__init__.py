"""The inference module on fixed points and in the user's layout, for gradients, `torch.export` and ONNX."""

from flowop.surrogate.deployment.examples import generate_examples
from flowop.surrogate.deployment.geometry import read_geometry
from flowop.surrogate.deployment.module import PhysicalModule
from flowop.surrogate.deployment.onnx_export import export_onnx

__all__ = ["PhysicalModule", "export_onnx", "generate_examples", "read_geometry"]
