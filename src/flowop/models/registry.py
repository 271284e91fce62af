"""The registry of named models. Other packages read a model's capabilities here, and never test its name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn

from flowop.messages import format_option
from flowop.models.presets import bases, flows, operators, recurrent
from flowop.models.presets.config import ModelConfig, NetworkConfig, Signature
from flowop.spaces import Grid, Space


@dataclass(frozen=True)
class ModelSpec:
    """How to build one kind of model, what it can fit, and its default hyperparameters.

    Args:
        name: The value of the `model` option, and the name in model files.
        build: Returns a module that is called as `module(v, source, target)`.
        config_type: The type of the second argument of `build`. Fitting sets the fields that it knows by name:
            `width`, `depth`, `modes`, `continuous`, `slope`, `kernel`, `radius`, `input_rank`, `output_rank`,
            `center_count` and `difference_scales`.
        default_width: The width for a budget of about a minute.
        default_depth: The depth for that budget.
        default_learning_rate: The peak learning rate at that size.
        default_batch_size: Set for a model whose training step costs about the same at any batch size.
        min_depth: The smallest valid depth.
        is_closed_form: The weights are solved for in float64, not trained.
        is_affine: The model is exact for affine maps.
        is_recurrent: The model runs along a grid of one axis, and needs one.
        uses_bases: The model maps between orthonormal bases that are computed from the training data.
        has_fixed_source: The model reads its input at the training points only.
        has_fixed_target: The model predicts at the training points only.
        supports_distinct_target: The output may lie on other points than the input.
        supports_vectors: The output may be a plain vector, or values at query points that differ by sample.
        supports_amplitude_scaling: The model may be wrapped in `AmplitudeScaling`.
        takes_plain_vectors: Vector inputs are passed on a grid with no axes, not as constant functions.
    """

    name: str
    build: Callable[[Signature, Any], nn.Module]
    config_type: type[ModelConfig] = NetworkConfig
    default_width: int = 32
    default_depth: int = 4
    default_learning_rate: float = 1.5e-2
    default_batch_size: int | None = None
    min_depth: int = 1
    is_closed_form: bool = False
    is_affine: bool = False
    is_recurrent: bool = False
    uses_bases: bool = False
    has_fixed_source: bool = False
    has_fixed_target: bool = False
    supports_distinct_target: bool = True
    supports_vectors: bool = False
    supports_amplitude_scaling: bool = True
    takes_plain_vectors: bool = False

    def has_field(self, name: str) -> bool:
        """Return whether the model's configuration has the hyperparameter `name`."""
        return name in self.config_type.__struct_fields__

    def create_config(self, **hyperparameters: Any) -> ModelConfig:
        """Return the model's configuration, from those of `hyperparameters` that it has."""
        return self.config_type(**{name: value for name, value in hyperparameters.items() if self.has_field(name)})

    @property
    def is_spectral(self) -> bool:
        return self.has_field("modes")

    @property
    def supports_continuous(self) -> bool:
        return self.has_field("continuous")

    @property
    def uses_input_differences(self) -> bool:
        return self.has_field("difference_scales")

    @property
    def accepts_gram(self) -> bool:
        return self.uses_bases

    @property
    def supports_symmetry(self) -> bool:
        """Bases are computed from the samples before augmentation, so they do not span the transformed samples."""
        return not self.uses_bases

    @property
    def supports_trajectories(self) -> bool:
        return not self.has_fixed_source

    def find_incompatibility(
        self, source: Space, target: Space, *, is_query_only: bool = False, depth: int | None = None
    ) -> str | None:
        """Return why this network cannot map from `source` to `target`, or None if it can.

        Args:
            source: The space of the inputs.
            target: The space of the outputs.
            is_query_only: Whether per-sample points only say where to predict, and are not a domain of integration.
            depth: The depth that the user asked for, if any.
        """
        if not self.supports_distinct_target and source != target:
            return "it needs one grid or one set of points for both input and output"
        if not self.supports_vectors and not target.dim:
            return "it predicts functions, but the output has no grid"
        if self.has_fixed_source and source.is_per_sample:
            return "the input points differ by sample"
        if (self.has_fixed_target and target.is_per_sample) or (is_query_only and not self.supports_vectors):
            return "the output points differ by sample"
        if self.is_recurrent and not (isinstance(source, Grid) and source.dim == 1):
            return "it needs a grid of one axis"
        if depth is not None and depth < self.min_depth:
            return f"it needs a depth of at least {self.min_depth}"
        return None


_BUILT_IN_SPECS = (
    ModelSpec("flow", flows.build_flow, flows.FlowConfig, default_learning_rate=2.5e-2, supports_vectors=True),
    ModelSpec(
        "composition",
        flows.build_composition,
        flows.LeakyFlowConfig,
        default_depth=6,
        supports_distinct_target=False,
        supports_vectors=True,
    ),
    ModelSpec(
        "separation",
        flows.build_separation,
        flows.LeakyFlowConfig,
        default_depth=6,
        supports_distinct_target=False,
        supports_vectors=True,
    ),
    ModelSpec(
        "basis",
        bases.build_basis,
        bases.BasisConfig,
        default_width=96,
        default_learning_rate=8e-3,
        default_batch_size=64,
        uses_bases=True,
        has_fixed_source=True,
        has_fixed_target=True,
        supports_vectors=True,
        supports_amplitude_scaling=False,
    ),
    ModelSpec("fno", operators.build_fno, operators.FnoConfig, supports_distinct_target=False),
    ModelSpec(
        "deeponet",
        operators.build_deeponet,
        default_width=96,
        default_depth=3,
        default_learning_rate=8e-3,
        default_batch_size=64,
        has_fixed_source=True,
        takes_plain_vectors=True,
    ),
    ModelSpec("integral-kernel", operators.build_integral_kernel, operators.IntegralKernelConfig, default_depth=3),
    ModelSpec(
        "pure-integral",
        operators.build_pure_integral,
        default_width=16,
        default_depth=3,
        default_batch_size=32,
        min_depth=2,
    ),
    ModelSpec(
        "driven",
        recurrent.build_driven,
        recurrent.DrivenConfig,
        default_width=48,
        default_depth=2,
        default_batch_size=32,
        is_recurrent=True,
        has_fixed_source=True,
        has_fixed_target=True,
        supports_distinct_target=False,
    ),
    ModelSpec(
        "ridge",
        bases.build_ridge,
        bases.RidgeConfig,
        is_closed_form=True,
        is_affine=True,
        uses_bases=True,
        has_fixed_source=True,
        has_fixed_target=True,
        supports_vectors=True,
        supports_amplitude_scaling=False,
    ),
    ModelSpec(
        "kernel-ridge",
        bases.build_kernel_ridge,
        bases.KernelRidgeConfig,
        is_closed_form=True,
        uses_bases=True,
        has_fixed_source=True,
        has_fixed_target=True,
        supports_vectors=True,
    ),
)

MODEL_SPECS: dict[str, ModelSpec] = {spec.name: spec for spec in _BUILT_IN_SPECS}

DEFAULT_NETWORK = MODEL_SPECS["flow"]
"""What `model="auto"` fits where it runs no trials: for trajectories, and with a symmetry."""
LINEAR_BASELINE = MODEL_SPECS["ridge"]
"""The model that a report compares against."""

MAX_RECURRENT_POINTS = 256


def get_spec(name: str) -> ModelSpec:
    """Return the registered model called `name`, or raise `ValueError`."""
    if name not in MODEL_SPECS:
        raise ValueError(f"{format_option('model', name)}, expected auto or one of {', '.join(MODEL_SPECS)}")
    return MODEL_SPECS[name]


def list_closed_forms() -> list[ModelSpec]:
    """Return the models that are solved for, in the order in which `model="auto"` fits them."""
    return [spec for spec in MODEL_SPECS.values() if spec.is_closed_form]


def list_candidate_networks(
    source: Space,
    target: Space,
    *,
    has_gram: bool,
    has_function_inputs: bool,
    continuous: bool,
    has_low_rank_inputs: Callable[[], bool],
) -> list[ModelSpec]:
    """Return the networks that `model="auto"` tries, the most promising first.

    Args:
        source: The space of the inputs.
        target: The space of the outputs.
        has_gram: Whether the user gave a Gram matrix.
        has_function_inputs: Whether any input varies over `source`.
        continuous: Whether the model must accept other step counts.
        has_low_rank_inputs: Returns whether a few basis functions span the inputs. Called only if that decides.
    """
    flow, basis, driven = (MODEL_SPECS[name] for name in ("flow", "basis", "driven"))
    if source.is_per_sample or target.is_per_sample:
        return [flow]
    if has_gram:
        return [basis]
    if source != target:
        return [basis, flow] if target.dim else [basis]
    candidates = [flow]
    if source.dim and has_low_rank_inputs():
        candidates.append(basis)
    is_short_sequence = isinstance(source, Grid) and source.dim == 1 and source.shape[0] <= MAX_RECURRENT_POINTS
    if is_short_sequence and has_function_inputs and not continuous:
        candidates.append(driven)
    return candidates
