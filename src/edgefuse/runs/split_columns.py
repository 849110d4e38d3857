"""Recognising the columns with which a table divides its own rows: by words, by masks or by numbered folds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import MISSING, Table, column_key
from edgefuse.runs.notes import log

MOST_FOLDS = 20  # a column with more distinct values is something else, unless the user names it
SAMPLE = 200  # rows that tell whether a column is worth reading whole

PART_OF_WORD = {
    **dict.fromkeys(["train", "training", "trn", "tr", "训练", "训练集"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "va", "dev", "development", "eval"], "validation"),
    **dict.fromkeys(["验证", "验证集"], "validation"),
    **dict.fromkeys(["test", "testing", "tst", "te", "ts", "holdout", "heldout", "测试", "测试集"], "test"),
}
UNUSED = {*MISSING, "-", "none", "unused", "unlabeled", "unlabelled"}
TRUTH = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", ""], False),
}

# These match a name in lower case, without its spaces and punctuation.
_LONG_PARTS = "|".join(word for word in PART_OF_WORD if len(word) > 2)
_MASK_NAME = re.compile(rf"(?:is|in|mask)?(?P<part>{_LONG_PARTS})(?:(?:mask|set|flag|split)(?P<number>\d*))?")
_FOLD_NAME = re.compile(r"(k|cv|test|val|strat|stratified)?folds?(id|no|num|number|idx|index)?|cv(split)?")
_SPLIT_NAME = re.compile(r".*split(s|id|name|type|set)?(label)?\d*|partition|train(val)?test")
_LIKE_PART = re.compile(  # as in test_ood
    r"(?<![a-z])(train(ing)?|(public|private)?test|val(id(ation)?)?|external|predict(ion)?|unseen)(?![a-z])"
)
_FOLD = re.compile(r"(?:fold|f|cv)?[ _]?(\d{1,9})(?:\.0)?")


@dataclass(frozen=True, eq=False)
class MarkedSplit:
    """One way in which a table divides its rows."""

    columns: list[str]
    marks: np.ndarray  # for each row "train", "validation", "test" or a fold's number; "" for none
    is_certain: bool  # or else the columns may hold something else, as a column `test` of yes and no may
    error: DataError | None = None  # why it can't be followed

    @property
    def folds(self) -> list[str]:
        """The folds' numbers in order, if it marks folds."""
        return sorted(filter(str.isdigit, set(self.marks.tolist())), key=int)

    def __str__(self) -> str:
        return f"column{'s' * (len(self.columns) > 1)} {', '.join(map(repr, self.columns))}"


def possible_split_columns(table: Table) -> list[str]:
    """The columns to read whole, going by their names and a few rows. `table` may be just the top of a file."""
    sample = table.take(slice(None, None, len(table) // SAMPLE + 1))

    def is_possible(name: str) -> bool:
        if any(pattern.fullmatch(_letters(name)) for pattern in (_MASK_NAME, _FOLD_NAME, _SPLIT_NAME)):
            return True
        cells = {cell.lower() for cell in sample[name]} - UNUSED
        return len(cells) <= MOST_FOLDS and (not cells or any(map(_is_like_part, cells)))

    return list(filter(is_possible, table.names))


def without_split_columns(table: Table, features: Sequence[str], named_by_user: bool = False) -> list[str]:
    """`features`, less those that mark a split. One that only may do so stays if it was `named_by_user`."""
    found = [split for split in marked_splits(table) if split.is_certain or not named_by_user]
    for split in found:
        if not split.is_certain and set(split.columns) & set(features):
            log.warning(f"The {split} may mark a split, and so is no feature unless --features names it.")
    marking = {name for split in found for name in split.columns}
    return [name for name in features if name not in marking]


def marked_splits(table: Table, targets: Sequence[str] = (), missing: Sequence[str] = ()) -> list[MarkedSplit]:
    """All that the table's columns may mark, but for the `targets`."""
    names = [name for name in possible_split_columns(table) if name not in map(table.name_of, targets)]
    found = list(_mask_splits(table, names))
    masks = {name for split in found for name in split.columns}
    singles = (_column_split(table, name, missing) for name in names if name not in masks)
    return [*filter(None, singles), *found]


def named_split(table: Table, column: str, folds: int | None, missing: Sequence[str] = ()) -> MarkedSplit:
    """What the user's `--split-column` marks. A mask brings along those that belong with it."""
    name = table.name_of(column)
    masks = [split for split in marked_splits(table) if name in split.columns and _MASK_NAME.fullmatch(_letters(name))]
    split = masks[0] if masks else _read_column(table, name, missing)
    if split.error:
        raise split.error
    if split.folds and folds is None and not _FOLD_NAME.fullmatch(_letters(name)):
        raise DataError(table.file, None, f"the {split} may be read in two ways. {_how_to_follow(split)}")
    return split


def own_split(table: Table, found: Sequence[MarkedSplit]) -> MarkedSplit | None:
    """The split to follow when the user asks for none. It is an error unless the table has just one reading."""
    dividing = [split for split in found if (split.marks != "train").any() or split.error]
    if not dividing:
        return None
    first = dividing[0]
    if all(split.is_certain and not split.error and np.array_equal(split.marks, first.marks) for split in dividing):
        return first
    readings = [f"The {split} may mark the split. {_how_to_follow(split)}" for split in dividing[:10]]
    readings.append("To draw a new split from all rows, add --split random, or stratified for classes.")
    raise DataError(table.file, None, "\n  ".join(["it isn't clear how to split the rows.", *readings]))


def _how_to_follow(split: MarkedSplit) -> str:
    name = split.columns[0]
    option = f"--split-column {name if name.isidentifier() else repr(name)}"
    if split.error:
        return f"But on line {split.error.line}: {split.error.cause}."
    if split.folds:
        return f"If its numbers are folds, add {option} --folds {len(split.folds)}; if not, write train, val and test."
    counts = Counter(split.marks.tolist())
    sizes = ", ".join(f"{counts[part]:,} {part}" for part in ("train", "validation", "test"))
    return f"To follow it ({sizes}), add {option}."


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", column_key(text))


def _part(cell: str) -> str | None:
    return PART_OF_WORD.get(_letters(cell).removesuffix("set").removesuffix("data"))


def _is_like_part(cell: str) -> bool:
    return bool(_part(cell) or _LIKE_PART.search(cell))


def _parts_in_one_frame(cells: Sequence[str]) -> dict[str, str]:
    """The parts of cells that differ only in a part's name, as train.csv and test.csv do."""
    words = {cell: re.split(r"[\W_]+", cell.lower()) for cell in cells}
    shared = {word for cell in cells[:1] for word in words[cell] if all(word in some for some in words.values())}
    parts = {
        cell: PART_OF_WORD.get(" ".join(word for word in some if word not in shared), "")
        for cell, some in words.items()
    }
    return parts if all(parts.values()) else {}


def _read_column(table: Table, name: str, missing: Sequence[str]) -> MarkedSplit:
    """As words or, if it has none of those, as numbered folds."""
    cells, gaps = table[name], UNUSED | {text.strip().lower() for text in missing}
    distinct = [cell for cell in dict.fromkeys(cells) if cell.lower() not in gaps]
    meanings = {cell: part for cell in distinct if (part := _part(cell))} or _parts_in_one_frame(distinct)
    meanings = meanings or {cell: str(int(fold[1])) for cell in distinct if (fold := _FOLD.fullmatch(cell.lower()))}
    error = None
    if unknown := [cell for cell in distinct if cell not in meanings]:
        cause = f"expected train, val or test in column {name!r}, got {excerpt(unknown[0])}"
        error = table.error(cells.index(unknown[0]), f"{cause}; --missing names a mark whose rows are to be left out")
    return MarkedSplit([name], np.array([meanings.get(cell, "") for cell in cells], object), True, error)


def _column_split(table: Table, name: str, missing: Sequence[str]) -> MarkedSplit | None:
    """What the column marks, if its contents or its name suggest that it marks anything."""
    counts = Counter(cell for cell in map(str.lower, table[name]) if cell not in UNUSED)
    if not 0 < len(counts) <= MOST_FOLDS:
        return None
    like_parts = list(filter(_is_like_part, counts))
    is_named_fold, is_named_split = (bool(form.fullmatch(_letters(name))) for form in (_FOLD_NAME, _SPLIT_NAME))
    if like_parts:
        trains = sum("train" in cell or "训练" in cell for cell in like_parts)
        speaks_for_itself = 0 < trains < len(like_parts) and 2 * len(like_parts) >= len(counts)
        is_named = is_named_fold or is_named_split or _letters(name) in ("set", "subset", "dataset")
        return _read_column(table, name, missing) if is_named or speaks_for_itself else None
    is_numbered = all(_FOLD.fullmatch(cell) or cell == "-1" for cell in counts)
    if len(counts) < 2 or not (is_named_split or (is_named_fold and is_numbered)):
        return None
    split = _read_column(table, name, missing)
    is_even = max(counts.values()) <= 2 * min(counts.values())  # as folds are, and codes for the three parts aren't
    numbers = list(map(int, split.folds))
    counts_up = numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))
    return MarkedSplit(split.columns, split.marks, is_named_fold and is_even and counts_up, split.error)


def _mask_splits(table: Table, names: Sequence[str]) -> Iterator[MarkedSplit]:
    """Masks belong together unless they are numbered apart, as train_mask_0 and train_mask_1 are."""
    families: dict[str, dict[str, tuple[str, np.ndarray]]] = defaultdict(dict)
    for name in names:
        if match := _MASK_NAME.fullmatch(_letters(name)):
            cells = [cell.lower() for cell in table[name]]
            if set(cells) <= {*TRUTH, *MISSING}:
                mask = np.array([TRUTH.get(cell, False) for cell in cells])
                families[match["number"] or ""][name] = PART_OF_WORD[match["part"]], mask
    return filter(None, (_mask_split(table, masks) for masks in families.values()))


def _mask_split(table: Table, masks: dict[str, tuple[str, np.ndarray]]) -> MarkedSplit | None:
    """From the part and the mask of each column."""
    names, parts = list(masks), {part for part, _ in masks.values()}
    is_bare = all(_letters(name) in PART_OF_WORD for name in names)  # so they may be features, as in a bag of words
    says_valid = parts == {"validation"} and not any("mask" in _letters(name) for name in names)
    rest = "train" if "train" not in parts else "test" if parts == {"train"} else ""
    marks, is_marked, error = np.full(len(table), rest, object), np.zeros(len(table), bool), None
    for name, (part, mask) in masks.items():
        if (clashes := np.flatnonzero(mask & is_marked & (marks != part))).size:
            error = table.error(clashes[0], f"the row is marked {marks[clashes[0]]}, and {part} by column {name!r}")
        marks[mask] = part
        is_marked |= mask
    if (is_bare and (error or says_valid)) or ((is_bare or says_valid) and len(set(marks.tolist())) == 1):
        return None
    is_certain = (len(parts) == 3 or (len(parts) == 2 and is_marked.all())) if is_bare else not says_valid
    return MarkedSplit(names, marks, bool(is_certain), error)
