"""The options that every `edgefuse train` command takes, declared once."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from functools import partial, wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from edgefuse.cli.terminal import print_json

Value = TypeVar("Value")

Device = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as cpu or cuda:1.", show_default="a GPU if there is one")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, and no progress.")]

_data = partial(typer.Option, rich_help_panel="Task and split")
_training = partial(typer.Option, rich_help_panel="Training")
_scores = partial(typer.Option, rich_help_panel="Scores")


@dataclass(frozen=True)
class Shared:
    task: Annotated[str | None, _data(metavar="NAME", help="classification, multi-label or regression.")] = None
    missing: Annotated[list[str] | None, _data(metavar="TEXT...", help="Also means a gap, such as unknown.")] = None
    scale: Annotated[
        str | None, _data(metavar="NAME", help="log or linear, for numbers.", show_default="log if they span decades")
    ] = None
    split: Annotated[
        str | None, _data(metavar="NAME", help="random, stratified or scaffold.", show_default="by the task")
    ] = None
    split_column: Annotated[str | None, _data(metavar="COLUMN", help="Holds train, val or test.")] = None
    split_date: Annotated[str | None, _data(metavar="COLUMN", help="Test on the rows with the latest dates.")] = None
    split_group: Annotated[str | None, _data(metavar="COLUMN", help="Keep rows with the same value together.")] = None
    folds: Annotated[int | None, _data(min=2, metavar="N", help="Cross-validate in N folds.")] = None
    model: Annotated[
        str | None, _training(metavar="NAME", help="The model's name.", show_default="the best for the data")
    ] = None
    epochs: Annotated[int | None, _training(min=1, metavar="N", help="The most to train for.")] = None
    width: Annotated[int | None, _training(min=1, metavar="N", help="The network's hidden features.")] = None
    layers: Annotated[int | None, _training(min=1, metavar="N", help="Its rounds of message passing.")] = None
    ensemble: Annotated[int, _training(min=1, metavar="N", help="Train N networks, and give their spread too.")] = 1
    seed: Annotated[int, _training(min=0, metavar="N", help="For the split, the weights and dropout.")] = 0
    time_budget: Annotated[
        float | None, _training(metavar="SECONDS", help="For trying networks on one graph.", show_default="180")
    ] = None
    resume: Annotated[bool, _training("--resume", help="Go on with a run that broke off.")] = False
    start_from: Annotated[Path | None, _training(metavar="RUN", help="Go on training an earlier run's network.")] = None
    threshold: Annotated[
        float | None,
        _scores(metavar="P", help="Predict the positive class above this probability.", show_default="0.5, or chosen"),
    ] = None
    positive: Annotated[
        str | None,
        _scores(
            metavar="CLASS", help="Of two classes, the one that is looked for.", show_default="1, yes or the rarer"
        ),
    ] = None
    device: Device = None
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The run's folder.", show_default="one in edgefuse-runs")
    ] = None
    json: Json = False


def unwrapped(values: Sequence[Value] | None) -> Value | Sequence[Value] | None:
    """A list of one as that value, as the kinds on a plain graph take it, and an empty list as None."""
    return values[0] if values and len(values) == 1 else values or None


def trains(make_kind: Callable[..., Any]) -> Callable[..., None]:
    """Makes a command of a function that returns a kind of data: it gains the shared options, and trains on that.

    A parameter whose type is a dataclass stands for that one's fields.
    """
    declared, shared = (signature(function).parameters for function in (make_kind, Shared))
    groups: dict[str, Any] = {name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)}
    own = {name: each for name, each in declared.items() if name not in groups}
    own |= {name: each for group in groups.values() for name, each in signature(group).parameters.items()}

    @wraps(make_kind)
    def command(**arguments: Any) -> None:
        def called(function: Callable[..., Any]) -> Any:
            return function(**{name: arguments[name] for name in signature(function).parameters})

        arguments |= {name: called(group) for name, group in groups.items()}
        if (kind := called(make_kind)) is not None:
            _train(kind, called(Shared))

    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in (*own.values(), *shared.values())]
    command.__signature__ = signature(make_kind).replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _train(kind: Any, shared: Shared) -> None:
    from edgefuse import runs
    from edgefuse.cli.display import print_result

    options = asdict(shared)
    show = print_json if options.pop("json") else print_result
    try:
        run = runs.train(kind, progress=not shared.json, **options)
    except KeyboardInterrupt:
        typer.echo("Interrupted. To go on, run the same command with --resume.", err=True)
        raise typer.Exit(130) from None
    if run is not None:
        show(run.result)
