"""One training loop, the tasks that it runs, and the settings for each model."""

from edgefuse.training.loop import Metrics, Schedule, Task, evaluate, fit
from edgefuse.training.rates import Halving, WarmCosine
from edgefuse.training.recipes import GRAPH_RECIPES, RECIPES, Recipe
from edgefuse.training.tasks import GraphClassification, GraphRegression, NodeClassification

__all__ = [
    "GRAPH_RECIPES",
    "RECIPES",
    "GraphClassification",
    "GraphRegression",
    "Halving",
    "Metrics",
    "NodeClassification",
    "Recipe",
    "Schedule",
    "Task",
    "WarmCosine",
    "evaluate",
    "fit",
]
