"""Test scores of `edgefuse train` with default options, of each of its members, and how often its intervals hold.

The data sets are read from the folder that EDGEFUSE_DATA names; docs/combining.md gives its layout.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.report import saved_table
from edgefuse import runs
from edgefuse.formats.tables import read_table

GROUPS = ("moleculeace", "biogen", "esol", "freesolv", "lipophilicity", "bbbp", "mr", "r8", "mr-learned", "r8-learned")
MEMBERS = ("network", "kernel", "trees", "linear")
HEADER = ["set", "seed", "score", "run", *MEMBERS, "network's weight", "coverage", "test rows"]


def kinds(group: str, data: Path) -> Iterator[tuple[str, runs.Kind]]:
    if group == "moleculeace":
        for file in sorted((data / group).glob("*.csv*")):
            yield file.name.partition(".")[0], runs.Molecules(file, "y [pEC50/pKi]")
    elif group == "biogen":
        file = next((data / "biogen-adme").glob("ADME_public_set_3521.csv*"))
        yield group, runs.Molecules(file, [name for name in read_table(file).names if name.startswith("LOG")])
    elif group.endswith("-learned"):  # as without the text extra
        yield group, replace(runs.dataset(group.removesuffix("-learned"), data), words="learned")
    else:
        yield group, runs.dataset(group, data)


def measure(kind: runs.Kind, seed: int, model: str | None) -> dict[str, Any]:
    """With several targets a score is their mean, as Biogen's are all in log units."""
    with tempfile.TemporaryDirectory() as scratch:
        run = runs.train(kind, out=Path(scratch, "run"), seed=seed, model=model)
        tested = read_table(run.folder / "test_predictions.csv")
    result, targets = run.result, run.result["targets"]
    score = "rmse" if result["task"] == "regression" else "auc" if kind.name == "molecules" else "accuracy"
    found = {"score": score, "run": fmean(target["test"][score] for target in targets.values())}
    for name, member in result.get("members", {}).items():
        found |= {name: member["test"][score], f"{name}'s weight": member["weight"]}
    inside = []
    for name in targets if score == "rmse" else ():
        ends = (tested.numbers(f"{prefix}{name}") for prefix in ("lower_", "", "upper_"))
        inside += [lower <= value <= upper for lower, value, upper in zip(*ends, strict=True) if value == value]
    return found | {"test rows": len(inside) or len(tested)} | ({"coverage": fmean(inside)} if inside else {})


def overall(name: str, found: list[dict[str, Any]]) -> dict[str, Any]:
    """Means of the scores. The coverage is that of all their test rows together."""
    means = {key: fmean(row[key] for row in found) for key in HEADER[3:] if all(key in row for row in found)}
    rows = [row["test rows"] for row in found]
    coverage = {"coverage": fmean([row["coverage"] for row in found], rows)} if "coverage" in means else {}
    return means | coverage | {"set": name, "score": found[0]["score"], "test rows": sum(rows)}


def cells(row: dict[str, Any]) -> list[str]:
    return [f"{value:.4f}" if isinstance(value := row.get(key, ""), float) else str(value) for key in HEADER]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="for the drawn splits and the weights")
    parser.add_argument("--model", help="a member or a network to train alone")
    arguments, rows = parser.parse_args(), []
    for group in arguments.groups:
        found = []
        for name, kind in kinds(group, Path(os.environ["EDGEFUSE_DATA"])):
            for seed in arguments.seeds:
                found.append({"set": name, "seed": seed} | measure(kind, seed, arguments.model))
                print("; ".join(cells(found[-1])), file=sys.stderr)
        rows += found + [overall(f"{group}, mean", found)] * (len(found) > 1)
    with_intervals = [row for row in rows if "coverage" in row and "seed" in row]
    print(saved_table("accuracy", HEADER, list(map(cells, rows))))
    if with_intervals:
        print(f"\nThe intervals cover {overall('', with_intervals)['coverage']:.1%} of all these test rows.")


if __name__ == "__main__":
    main()
