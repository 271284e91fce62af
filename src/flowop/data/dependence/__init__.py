"""Duplicates, near-duplicates and series among the samples, which must stay on one side of every split."""

from flowop.data.dependence.detection import Dependence, detect_dependence, find_repeated_samples
from flowop.data.dependence.groups import assign_groups, separate_test_samples

__all__ = ["Dependence", "assign_groups", "detect_dependence", "find_repeated_samples", "separate_test_samples"]
