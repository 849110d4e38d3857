"""Reading graphs and tables, beside pandas, SciPy and NetworkX, at a usual size and at ten times that.

python -m benchmarks.files [CASE...]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from edgefuse.data import read_graph, read_table

Reader = Callable[[Path], tuple[int, ...]]  # it returns counts, on which all readers must agree


def _edges(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.unique(rng.integers(0, (count // 10) ** 2, count)))
    return pd.DataFrame(dict(zip(("source", "target"), np.divmod(pairs, count // 10), strict=True)))


def _weighted(count: int) -> pd.DataFrame:
    edges = _edges(count)
    return edges.assign(weight=np.random.default_rng(1).random(len(edges)).round(4) + 1)


def write_numbers(file: Path, count: int) -> None:
    (_edges(count) * 1009).to_csv(file, sep="\t", header=False, index=False)


def write_names(file: Path, count: int) -> None:
    edges = _weighted(count)
    edges[["source", "target"]] = "user" + edges[["source", "target"]].astype(str)
    edges.to_csv(file, sep="\t", header=False, index=False)


def write_matrix(file: Path, count: int) -> None:
    edges = _weighted(count)
    with file.open("wb") as stream:
        scipy.io.mmwrite(stream, sparse.coo_array((edges.weight, (edges.source, edges.target))), precision=5)


def write_graphml(file: Path, count: int) -> None:
    nx.write_graphml(nx.from_pandas_edgelist(_weighted(count), edge_attr=True, create_using=nx.DiGraph), file)


def write_words(file: Path, count: int) -> None:
    words = (np.random.default_rng(0).random((count, 1433)) < 0.013).astype(np.int8)
    np.savetxt(file, words, "%d", ",", header=",".join(f"w{i}" for i in range(1433)), comments="")


def write_floats(file: Path, count: int) -> None:
    pd.DataFrame(np.random.default_rng(0).normal(size=(count, 8)).round(5)).add_prefix("x").to_csv(file, index=False)


def _counts(graph: Any) -> tuple[int, int]:
    return graph.number_of_nodes(), graph.number_of_edges()


def _by_pandas(file: Path) -> tuple[int, int]:
    edges = pd.read_csv(file, sep="\t", header=None)
    ends, ids = pd.factorize(pd.concat([edges[0], edges[1]]))
    return len(ids), len(ends) // 2


def _by_networkx(file: Path) -> tuple[int, int]:
    edges = pd.read_csv(file, sep="\t", header=None)
    return _counts(nx.from_pandas_edgelist(edges, 0, 1, list(edges.columns[2:]) or None, nx.DiGraph))


def _by_scipy(file: Path) -> tuple[int, int]:
    with file.open("rb") as stream:
        matrix = scipy.io.mmread(stream)
    return matrix.shape[0], matrix.nnz


def _matrix_by_us(file: Path) -> tuple[int, ...]:
    table = read_table(file)
    return (*(matrix := table.matrix(table.names)).shape, int((matrix > 0).sum()))


def _matrix_by_pandas(file: Path) -> tuple[int, ...]:
    return (*(matrix := pd.read_csv(file).to_numpy(np.float32)).shape, int((matrix > 0).sum()))


GRAPH: dict[str, Reader] = {"ours": lambda file: _counts(read_graph(file))}
LISTS = GRAPH | {"pandas, ids factorised": _by_pandas, "pandas and NetworkX": _by_networkx}
TABLES: dict[str, Reader] = {"ours": _matrix_by_us, "pandas": _matrix_by_pandas}
CASES: dict[str, tuple[str, Callable[[Path, int], None], int, dict[str, Reader]]] = {
    "numbers": ("Edges, sparse numbers", write_numbers, 200_000, LISTS),
    "names": ("Edges, names and weights", write_names, 200_000, LISTS),
    "mtx": ("Matrix Market", write_matrix, 200_000, GRAPH | {"SciPy": _by_scipy}),
    "graphml": ("GraphML", write_graphml, 20_000, GRAPH | {"NetworkX": lambda file: _counts(nx.read_graphml(file))}),
    "wide": ("Table, 1,433 columns of 0 or 1", write_words, 2_700, TABLES),
    "long": ("Table, 8 columns of floats", write_floats, 100_000, TABLES),
}


def _run(case: str, reader: str, file: Path) -> tuple[float, float, tuple[int, ...]]:
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    counts = CASES[case][3][reader](file)
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024, counts


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a process of its own, which has its own peak of memory."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def main(cases: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for case in cases or CASES:
            title, write, usual, readers = CASES[case]
            for count in (usual, 10 * usual):
                _apart(write, file := Path(folder, "data"), count)
                results = {name: _apart(_run, case, name, file) for name in readers}
                assert len({counts for _, _, counts in results.values()}) == 1, results
                for name, (seconds, peak, _) in results.items():
                    rows.append([title, str(count), name, f"{seconds:.2f}", f"{peak:.0f}"])
                    print(*rows[-1], sep="; ", file=sys.stderr)
    from benchmarks.report import saved_table  # only now, so that the readers' processes start without it

    print(saved_table("files", ["file", "rows", "reader", "time_s", "peak_mb"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
