"""The time, peak memory and test scores of `edgefuse train` on a large synthetic table of transactions.

Half of the frauds are far above what their user usually pays, and half go to a merchant of a risky trade by night. A
user is a fraud if any of the user's transactions is.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.report import saved_table

COMMANDS = {
    "edges": "edges --edges transactions.csv --nodes merchants.csv --label fraud",
    "nodes": "nodes --edges transactions.csv --nodes users.csv --label fraud",
    "links": "links --edges transactions.csv --link-column none --split-date time",
}
ROWS_AT_ONCE, SECONDS = 500_000, 365 * 86400


def write_tables(folder: Path, count: int) -> None:
    random, users, merchants = np.random.default_rng(0), count // 20, count // 500
    usual, trades = random.lognormal(3, 1, users), random.integers(20, size=merchants)
    is_fraud, parts = np.zeros(users, bool), range(0, count, ROWS_AT_ONCE)
    with (folder / "transactions.csv").open("wb") as file:
        for start in parts:
            rows = np.arange(start, min(start + ROWS_AT_ONCE, count))
            user, seconds = random.integers(users, size=len(rows)), rows * SECONDS // count
            merchant = (merchants * random.random(len(rows)) ** 3).astype(int)  # a few are hubs
            is_large = random.random(len(rows)) < 0.002
            fraud = is_large | ((trades[merchant] == 0) & (seconds % 86400 < 3600))
            is_fraud[user[fraud]] = True
            columns = {"transaction_id": rows, "user_id": np.char.add("u", user.astype(str)), "merchant_id": merchant}
            columns["amount"] = (usual[user] * random.lognormal(0, 0.3, len(rows)) * np.where(is_large, 8, 1)).round(2)
            columns["type"] = random.choice(["card", "cash", "online", "transfer"], len(rows))
            columns |= {"time": np.datetime64("2024-01-01", "s") + seconds, "fraud": fraud.astype(int)}
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not start))
    people = {"user_id": np.char.add("u", np.arange(users).astype(str)), "age": random.integers(18, 80, users)}
    pyarrow.csv.write_csv(pa.table(people | {"fraud": is_fraud.astype(int)}), folder / "users.csv")
    shops = {"merchant_id": np.arange(merchants), "trade": np.char.add("trade ", trades.astype(str))}
    pyarrow.csv.write_csv(pa.table(shops), folder / "merchants.csv")


def measure(name: str, folder: Path, options: list[str]) -> list[str]:
    """The memory is the most that was resident, with the pages of the files that the graph lies in."""
    with tempfile.TemporaryDirectory(dir=folder) as run:
        command = [sys.executable, "-m", "edgefuse", "train", *COMMANDS[name].split(), "--json", "--out", run, *options]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
            result, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    scores = [f"{result['test'][score]:.3f}" for score in ("auc", "pr_auc")]
    costs = result["seconds"], usage.ru_utime + usage.ru_stime
    return [name, *scores, *(f"{seconds:.0f}" for seconds in costs), f"{usage.ru_maxrss * 1024 / 1e9:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option goes to the command.")
    parser.add_argument("--kinds", nargs="+", default=list(COMMANDS), choices=COMMANDS)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, help="for the tables, which are then kept and used again")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        if not (folder / "merchants.csv").exists():
            write_tables(folder, arguments.rows)
        rows = [measure(name, folder, options) for name in arguments.kinds]
    print(saved_table("transactions", ["train", "test AUC", "test PR-AUC", "seconds", "CPU seconds", "peak GB"], rows))


if __name__ == "__main__":
    main()
