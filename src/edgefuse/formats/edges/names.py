"""What the names of an edge list's columns say: which two hold the ends, and whether those are of one kind."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from edgefuse.formats.tables.headers import TELLING_COLUMNS

_SOURCE_AND_TARGET = [
    ("source|src|from|origin|orig", "target|tgt|dst|dest|destination|to|sink"),
    ("head", "tail"),
    ("subject", "object"),
    ("sender", "receiver|recipient"),
    ("payer", "payee"),
    ("caller", "callee"),
    ("citing", "cited"),
    ("follower", "followee|followed|following"),
    ("源|起点|源节点", "目标|终点|目标节点"),
    ("start", "end"),
]
_AROUND = "(?:node|vertex|id|name|index|idx|paper|user)*"  # as in FromNodeId
_ENDS = [[re.compile(f"{_AROUND}(?:{words}){_AROUND}") for words in pair] for pair in _SOURCE_AND_TARGET]
_OPPOSITES = re.compile("|".join([*(f"({a}) ({b})" for a, b in _SOURCE_AND_TARGET), "0 1|1 2|a b|i j|u v|x y"]))
_TWINS = re.compile(r"(?P<stem>[a-z]+)(1 (?P=stem)2|0 (?P=stem)1|a (?P=stem)b)")  # as gene_a and gene_b
_NEO4J_END = re.compile(r".*:(START|END)_ID(?:\((?P<space>.+)\))?", re.IGNORECASE)
_ID = "ids?|idx|index|key|code|no|number|name"

# Two different words of these name two kinds of node, each of which may be numbered from 1.
_KIND = re.compile(
    "user|customer|client|member|person|author|actor|student|patient|reviewer|visitor|item|movie|film|product|book|isbn"
    "|asin|sku|song|track|artist|album|playlist|game|anime|recipe|business|merchant|store|shop|hotel|venue|app|video"
    "|paper|article|document|word|course|gene|protein|drug|compound|disease"
)
# These name a node by its part in the edge, so that it is of the same kind as the other end.
_ROLE = re.compile(
    "node|vertex|neighbou?r|parent|child|friend|manager|boss|other|related|similar|partner|peer|contact|counterparty"
    "|co(author|actor)|follow(s|er|ee|ed|ing)|trust(or|er|ee)|(call|pay)(er|ee)|buyer|seller|winner|loser|cit(ed|ing)"
    "|reference|sender|receiver|recipient|from|to|home|away|left|right|first|second|prev|previous|next|regulator"
)
_PEER = re.compile("friend|neighbou?r|peer|contact|similar|related|co(author|actor)|follow(s|er|ee|ed|ing)")


def words_of(name: str) -> list[str]:
    """In lower case: "from", "node" and "id" for FromNodeId."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name[:100]))
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def letters_of(name: str) -> str:
    return "".join(words_of(name))


def named_ends(names: Sequence[str]) -> tuple[int, int] | None:
    """The positions of the columns that are called source and target, or the like."""
    keys = [letters_of(end[1] if (end := _NEO4J_END.fullmatch(x[:100])) else x) for x in names[:TELLING_COLUMNS]]
    for patterns in _ENDS:
        sources, targets = ([i for i, key in enumerate(keys) if pattern.fullmatch(key)] for pattern in patterns)
        if sources and targets:
            return sources[0], targets[0]
    return None


def are_twins(first: str, second: str) -> re.Match[str] | None:
    return _TWINS.fullmatch(f"{letters_of(first)} {letters_of(second)}")


def are_opposites(first: str, second: str) -> bool:
    """Whether they differ only as from_account and to_account do, or Interactor A and Interactor B."""
    words = _only_difference(first, second)
    return bool(are_twins(first, second) or (not first.isdigit() and _OPPOSITES.fullmatch(" ".join(words))))


def is_target_then_source(first: str, second: str) -> bool:
    """As to_account and from_account are."""
    return named_ends(_only_difference(first, second)) == (1, 0)


def _only_difference(first: str, second: str) -> tuple[str, ...]:
    """The word of each in which alone they differ, if there is one."""
    differences = [pair for pair in zip_longest(words_of(first), words_of(second), fillvalue="") if pair[0] != pair[1]]
    return differences[0] if len(differences) == 1 else ()


def sound_like_ends(first: str, second: str) -> bool:
    """Whether columns with these names would be the ends of an edge."""
    are_nodes = all(_KIND.fullmatch(kind) or _ROLE.fullmatch(kind) for kind in map(kind_named, (first, second)))
    is_target = _KIND.fullmatch(kind_named(first)) and kind_named(second) == "target"  # as of a drug
    return bool(are_nodes or is_target or are_opposites(first, second) or is_target_then_source(first, second))


def describe_ends(ends: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the `others` only tell more about the `ends`, as source_type and target_type do of source and target."""
    return any(
        all(set(words_of(end)) < set(words_of(other)) for end, other in zip(ends, order, strict=True))
        for order in (others, others[::-1])
    )


def kind_named(name: str) -> str:
    """What a column with this name holds the ids of: "movie" for movieId."""
    if (end := _NEO4J_END.fullmatch(name[:100])) and end["space"]:
        return end["space"].casefold()
    stem = re.sub(f"({_ID})$", "", letters_of(name))
    if _KIND.fullmatch(stem) or _ROLE.fullmatch(stem):
        return stem
    return re.sub(f" ({_ID})$", "", " ".join(words_of(name)))


def are_two_kinds(source: str, target: str) -> bool | None:
    """Whether the ends in these columns are nodes of two kinds, or None if the names don't tell."""
    kinds = [kind_named(source), kind_named(target)]
    ends = [_NEO4J_END.fullmatch(name[:100]) for name in (source, target)]
    if all(end and end["space"] for end in ends) or all(map(_KIND.fullmatch, kinds)):
        return kinds[0] != kinds[1]
    one, other = (set(kind.split()) for kind in kinds)
    has_role = any(map(_ROLE.fullmatch, one | other))
    is_symbol = any(len(kind) < 3 and kind.isascii() for kind in kinds)  # u and v, or positions
    are_alike = one & other or named_ends([source, target]) or are_opposites(source, target)
    return False if are_alike or has_role or is_symbol else None


def is_known_kind(name: str) -> bool:
    """Whether it is one of the usual words for a kind of node, as in movieId."""
    return bool(_KIND.fullmatch(kind_named(name)))


def names_a_peer(name: str) -> bool:
    """Whether it names a node of the same kind as the other end, whatever that is, as friend_id does."""
    return bool(_PEER.fullmatch(kind_named(name)))


def names_a_role(name: str, other: str) -> bool:
    """Whether it names an end by its part in the edge, as sender does. `other` names the other end."""
    own, others = (set(kind_named(text).split()) for text in (name, other))
    is_symbol = len(kind_named(name)) < 3 and name.isascii()
    is_paired = own & others or are_opposites(name, other) or named_ends([name, other])
    return bool(
        is_symbol
        or is_paired
        or any(map(_ROLE.fullmatch, own))
        or named_ends([name, "to"])
        or named_ends(["from", name])
    )


def suggests_kind(name: str) -> bool:
    """Whether it names a thing, as `course` and `lecturer_id` do."""
    return is_known_kind(name) or words_of(name)[1:][-1:] == ["id"]
