"""One training loop, the tasks that it runs, and the published settings for each model."""

from edgefuse.training.loop import Metrics, Schedule, Task, evaluate, fit
from edgefuse.training.recipes import RECIPES, Recipe
from edgefuse.training.tasks import NodeClassification

__all__ = ["RECIPES", "Metrics", "NodeClassification", "Recipe", "Schedule", "Task", "evaluate", "fit"]
