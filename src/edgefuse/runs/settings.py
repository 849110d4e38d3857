"""The options that every kind of data shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature

import torch

from edgefuse.common.options import choose
from edgefuse.formats.files import PathLike
from edgefuse.runs.forecasts import NETWORK
from edgefuse.runs.kind import Fitted, Kind, Maker
from edgefuse.runs.scales import SCALES
from edgefuse.runs.targets import TASKS
from edgefuse.training import Recipe

SPLITS = ("random", "stratified", "scaffold")
COMBINED = "combined"  # the default network with the kind's cheap members
FEW_ROWS = 2000
SIZE_ARGUMENTS = {"width": ("hidden_feats",), "layers": ("num_layers", "rounds", "depth")}  # as models call them


@dataclass(frozen=True)
class Settings:
    """The options of `train` that decide a run's result. Each is the command's option of the same name.

    `model` is a name, a function that makes a module from its widths, or a `Recipe`. Left at None, it is the kind's
    first, combined with its cheap members if it has any. `epochs`, `width` and `layers` are then the recipe's, `task`
    and `scale` are inferred, and the split is the table's own or else is drawn.
    """

    model: str | Maker | Recipe | None = None
    epochs: int | None = None
    seed: int = 0
    task: str | None = None
    split: str | None = None
    split_column: str | None = None
    split_date: str | None = field(default=None, kw_only=True)  # a column: the latest rows are the test
    split_group: str | None = field(default=None, kw_only=True)  # a column: rows with one value stay together
    folds: int | None = None
    ensemble: int = 1
    missing: str | Sequence[str] | None = None  # further spellings of a gap, such as "unknown"
    width: int | None = field(default=None, kw_only=True)
    layers: int | None = field(default=None, kw_only=True)
    scale: str | None = field(default=None, kw_only=True)  # "log" or "linear", for targets that are numbers
    start_from: PathLike | None = field(default=None, kw_only=True)  # a run whose network goes on training
    threshold: float | None = field(default=None, kw_only=True)  # of two classes, the positive is predicted above it
    time_budget: float | None = field(default=None, kw_only=True)  # seconds for trying networks on one graph
    positive: str | None = field(default=None, kw_only=True)  # of two classes, the one that is looked for

    def __post_init__(self) -> None:
        for name, least in (("epochs", 1), ("seed", 0), ("folds", 2), ("ensemble", 1), ("width", 1), ("layers", 1)):
            if (value := getattr(self, name)) is not None and not least <= value < 2**63:
                raise ValueError(f"{name} must be from {least} to 2^63 - 1, got {value}")
        for name, choices in (("task", TASKS), ("split", SPLITS), ("scale", SCALES)):
            if (value := getattr(self, name)) is not None:
                choose(dict.fromkeys(choices), value, name)
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise ValueError(f"threshold must be a probability between 0 and 1, got {self.threshold}")
        if self.time_budget is not None and not self.time_budget > 0:
            raise ValueError(f"time_budget must be a number of seconds above 0, got {self.time_budget}")
        self._check_one_split()
        if isinstance(self.model, torch.nn.Module):
            raise TypeError("model must make a model from its widths, as a class does; to train an instance, call fit")

    @property
    def makes_split(self) -> bool:
        """Whether a new split is asked for, whatever the table marks."""
        return bool(self.split or self.split_date or self.split_group)

    @property
    def names_model(self) -> bool:
        """Whether the model is one of edgefuse's, and not the user's own."""
        return self.model is None or isinstance(self.model, str)

    @property
    def model_name(self) -> str:
        """In lower case, and empty for a model of the user's own."""
        return str(self.model or COMBINED).lower() if self.names_model else ""

    def _check_one_split(self) -> None:
        given = [name for name in ("split_column", "split_date", "split_group") if getattr(self, name)]
        if self.split and (self.split_date or (self.split_group and self.split == "scaffold")):
            given.append(f"split {self.split}")
        if len(given) > 1:
            first, second = (f"--{name.replace('_', '-')}" for name in given[:2])
            raise ValueError(f"{first} and {second} are two ways to split the rows; choose one")

    def recipe(self, kind: Kind, rows: int = FEW_ROWS) -> tuple[str, Recipe]:
        """The model's name, and its recipe for so many training `rows`. A user's model trains as the default does."""
        default, model = next(iter(kind.recipes)), self.model
        if model is None or isinstance(model, str):
            others = (COMBINED, *kind.members) if kind.members else ()
            name = (model or next(iter(others), default)).lower()
            recipes = {**kind.recipes, **(kind.small_recipes if rows < FEW_ROWS else {})}
            recipe = choose(dict.fromkeys(others, recipes[default]) | recipes, name, "model")
            if name in kind.members and (self.epochs or self.width or self.layers or self.ensemble > 1):
                raise ValueError(f"--epochs, --width, --layers and --ensemble are for a network, and {name} is none")
        else:
            recipe = (
                model if isinstance(model, Recipe) else replace(kind.recipes[kind.plain_model or default], model=model)
            )
            name = getattr(getattr(recipe.model, "func", recipe.model), "__name__", "model").strip("<>")
        schedule = replace(recipe.schedule, epochs=self.epochs or recipe.schedule.epochs)
        return name, replace(recipe, model=self._sized(recipe.model, name), schedule=schedule)

    def members(self, kind: Kind) -> tuple[str, ...]:
        """The names of the cheap models to fit."""
        return tuple(member for member in kind.members if self.model_name in (COMBINED, member))

    def candidates(self, kind: Kind, fitted: Fitted) -> dict[str, Recipe]:
        """The networks to choose among, within the time budget. There are none if the options name one."""
        searches = kind.members and self.model_name in (COMBINED, NETWORK) and not (self.width or self.layers)
        found = kind.candidates(fitted) if searches else {}
        if self.time_budget and not found:
            raise ValueError("--time-budget is for choosing among networks, and these options leave only one")
        return {name: replace(self, model=recipe).recipe(kind)[1] for name, recipe in found.items()}

    def networks(self, kind: Kind) -> int:
        """How many to train in each fold: none if `model` names a cheap one."""
        return 0 if self.model_name in kind.members else self.ensemble

    def _sized(self, model: Maker, name: str) -> Maker:
        for option, arguments in SIZE_ARGUMENTS.items():
            if (size := getattr(self, option)) is not None:
                if not (taken := [argument for argument in arguments if argument in signature(model).parameters]):
                    raise ValueError(f"the model {name} has no setting for --{option}")
                model = partial(model, **{taken[0]: size})
        return model


def usable_device(name: torch.device | str | None) -> torch.device:
    """By default, a GPU if there is one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except Exception as error:  # each kind of device fails in its own way
        raise ValueError(f"can't compute on the device {name}: {str(error).splitlines()[0]}") from None
    return torch.device(name)
