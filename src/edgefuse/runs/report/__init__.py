"""A run's report: one HTML page that needs no other file."""

from edgefuse.runs.report.contents import Attention, Outcome, Report
from edgefuse.runs.report.page import write_report

__all__ = ["Attention", "Outcome", "Report", "write_report"]
