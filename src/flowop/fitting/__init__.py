"""One fit sequence for pairs and trajectories: splits, hyperparameters, model selection and calibration."""

from flowop.fitting.api import fit, fit_trajectories
from flowop.fitting.checkpointing.fingerprints import compute_fingerprint
from flowop.fitting.checkpointing.finished_runs import check_finished_run
from flowop.fitting.selection.automatic import EXACT_ERROR, NETWORK_MARGIN

__all__ = ["EXACT_ERROR", "NETWORK_MARGIN", "check_finished_run", "compute_fingerprint", "fit", "fit_trajectories"]
