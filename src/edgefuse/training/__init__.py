"""One training loop, the tasks that it runs, and the settings for each model."""

from edgefuse.training.adam import Adam
from edgefuse.training.feeds import Feed, GraphFeed, NodeFeed
from edgefuse.training.loop import Task, evaluate, fit
from edgefuse.training.muon import Muon
from edgefuse.training.objectives import Objective, Target
from edgefuse.training.progress import History, Metrics, Schedule
from edgefuse.training.rates import Halving, WarmCosine
from edgefuse.training.recipes import GRAPH_RECIPES, RECIPES, Recipe
from edgefuse.training.tasks import GraphClassification, GraphRegression, NodeClassification, Supervised

__all__ = [
    "GRAPH_RECIPES",
    "RECIPES",
    "Adam",
    "Feed",
    "GraphClassification",
    "GraphFeed",
    "GraphRegression",
    "Halving",
    "History",
    "Metrics",
    "Muon",
    "NodeClassification",
    "NodeFeed",
    "Objective",
    "Recipe",
    "Schedule",
    "Supervised",
    "Target",
    "Task",
    "WarmCosine",
    "evaluate",
    "fit",
]
