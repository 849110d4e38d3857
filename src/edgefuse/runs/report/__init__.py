"""A run's report, and the page of explanations. Each is one HTML page that needs no other file."""

from edgefuse.runs.report.contents import DrawnEdge, DrawnNode, ExplainedNode, ExplainedRow, Outcome, Report, Shading
from edgefuse.runs.report.page import write_explanations, write_graph_explanations, write_report

__all__ = [
    "DrawnEdge",
    "DrawnNode",
    "ExplainedNode",
    "ExplainedRow",
    "Outcome",
    "Report",
    "Shading",
    "write_explanations",
    "write_graph_explanations",
    "write_report",
]
