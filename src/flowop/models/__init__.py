"""Thin assemblies of operators and flows. Each is called as `model(v, space, target)`."""

from flowop.models.assembly import Chain, EncoderDecoder, FlowModel
from flowop.models.basis import BasisModel
from flowop.models.deeponet import DeepONet
from flowop.models.driven import DrivenFlow
from flowop.models.images import Dense, Resize
from flowop.models.integral import IntegralLayer, IntegralNetwork, PureIntegral

__all__ = [
    "BasisModel",
    "Chain",
    "DeepONet",
    "Dense",
    "DrivenFlow",
    "EncoderDecoder",
    "FlowModel",
    "IntegralLayer",
    "IntegralNetwork",
    "PureIntegral",
    "Resize",
]
