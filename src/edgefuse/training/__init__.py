"""One training loop, the tasks that it runs, and the settings for each model."""

from edgefuse.training.adam import Adam
from edgefuse.training.loop import Task, evaluate, fit
from edgefuse.training.progress import History, Metrics, Schedule
from edgefuse.training.rates import Halving, WarmCosine
from edgefuse.training.recipes import GRAPH_RECIPES, RECIPES, Recipe
from edgefuse.training.tasks import GraphClassification, GraphRegression, NodeClassification

__all__ = [
    "GRAPH_RECIPES",
    "RECIPES",
    "Adam",
    "GraphClassification",
    "GraphRegression",
    "Halving",
    "History",
    "Metrics",
    "NodeClassification",
    "Recipe",
    "Schedule",
    "Task",
    "WarmCosine",
    "evaluate",
    "fit",
]
