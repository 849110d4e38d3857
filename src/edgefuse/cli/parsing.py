"""Reading command lines as people type them."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperGroup

from edgefuse.cli.help import write_options

_KINDS_BY_OPTIONS = [  # the first that fits is suggested
    (["--edges", "--nodes", "--label"], "nodes"),
    (["--edges", "--label"], "edges"),
    (["--edges"], "links"),
    (["--smiles"], "molecules"),
    (["--text"], "texts"),
    (["--target"], "molecules"),
    (["--label"], "texts"),
]


class OptionsAnywhere(TyperGroup):
    """Options before a subcommand count as its own."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [option for command in (self, *self.commands.values()) for option in command.params]
        take_values = {name for option in options if not getattr(option, "is_flag", True) for name in option.opts}
        for position, word in enumerate(args):
            if word in self.commands and not (position and args[position - 1] in take_values):
                args = [word, *args[:position], *args[position + 1 :]]
                break
        else:
            self._refuse_a_missing_kind(ctx, args, take_values)
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        self.format_commands(ctx, formatter)
        write_options(self, ctx, formatter)

    def _refuse_a_missing_kind(self, ctx: Any, args: list[str], take_values: set[str]) -> None:
        """A file, or an option that only the kinds of data have, shows that one was meant."""
        own, of_kinds = _option_names([self]), _option_names(self.commands.values())
        options = {word.partition("=")[0] for word in args} & (of_kinds - own)
        words = [word for before, word in pairwise(["", *args]) if before not in take_values and word[:1] != "-"]
        is_mistyped_kind = words and not Path(words[0]).exists() and get_close_matches(words[0], self.commands)
        if (options or words) and not is_mistyped_kind and not set(args) & set(ctx.help_option_names):
            kind = next((kind for telling, kind in _KINDS_BY_OPTIONS if options.issuperset(telling)), None)
            example = f" Perhaps:\n  edgefuse train {kind} {shlex.join(args)}" if kind else ""
            ctx.fail(f"Say which kind of data this is, after 'train': {', '.join(self.commands)}.{example}")


class SeveralValues(TyperCommand):
    """`--target a b` means `--target a --target b`, and an option that takes one value may not be repeated.

    The values end at the next option, or at the name of a file if the command takes one. A folder, or a file that is
    absent, is an argument if the command would otherwise lack one.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {name for option in self.params if option.multiple for name in option.opts}
        takes_files = any(each.opts[0][0] != "-" for each in self.params)
        further = dict(_further_values(args, lists, takes_files))
        given, _, _ = self.make_parser(ctx).parse_args(_with_options(args, further))
        lacking = sum(not isinstance(given.get(each.name), str) for each in self.params if each.opts[0][0] != "-")
        paths = [position for position in further if Path(args[position]).exists() or Path(args[position]).suffix]
        for position in paths[::-1][:lacking]:
            del further[position]
        args = _with_options(args, further)
        _refuse_repeats(self, ctx, args)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        write_options(self, ctx, formatter)


def _option_names(commands: Iterable[Any]) -> set[str]:
    return {name for command in commands for option in command.params for name in option.opts if name[0] == "-"}


def _refuse_repeats(command: TyperCommand | TyperGroup, ctx: Any, args: list[str]) -> None:
    """Left alone, the parser keeps the last value and drops the others."""
    _, _, given = command.make_parser(ctx).parse_args(list(args))
    for option, count in Counter(given).items():
        is_switch = getattr(option, "is_flag", False) and not option.secondary_opts  # which says the same each time
        if count > 1 and not option.multiple and not is_switch:
            ctx.fail(f"{option.opts[0]} takes one value, and is given {count} times.")


def _further_values(args: list[str], lists: set[str], ends_at_files: bool) -> Iterator[tuple[int, str]]:
    """The position of each word that may be a further value of one of the options `lists`, with that option."""
    option = None
    for position, (before, word) in enumerate(pairwise(["", *args])):
        if before in lists:
            option = before
        elif word.startswith("-") or (ends_at_files and Path(word).is_file()):
            option = None
        elif option:
            yield position, option


def _with_options(args: list[str], options: dict[int, str]) -> list[str]:
    """With each of `options` before the word at its position."""
    return [word for position, own in enumerate(args) for word in (options.get(position), own) if word is not None]
