"""Figures and the HTML report, from a dataset and a surrogate."""

from flowop.report.page import write_report

__all__ = ["write_report"]
