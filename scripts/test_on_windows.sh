#!/usr/bin/env bash
# Runs the core tests and the command on Windows' own Python and wheels, under Wine, on Debian or Ubuntu for x86-64.
# With arguments, runs Windows' Python on those instead:  scripts/test_on_windows.sh -m pytest tests/test_atomic.py
set -euo pipefail
cd "$(dirname "$0")/.."

PYTHON_VERSION=3.14
TESTS=(tests/backends tests/compiler/test_random_programs.py tests/regions/test_{fused_functions,nothing_is_stale}.py
    tests/test_{atomic,torch_internals}.py tests/dataloading/test_disk_graphs.py tests/cli
    tests/runs/test_{sampled_runs,stored_runs}.py)
root=$(realpath -m "${WINDOWS_FOLDER:-.venv/windows}")
packages=$root/python/Lib/site-packages

export WINEPREFIX=$root/wine WINEDEBUG=-all WINEPATH="Z:$root/python/Library/bin"
# Microsoft's own C and C++ libraries: with Wine's, a thread that has caught one of PyTorch's errors damages the heap.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_atomic_wait,concrt140=n,b"
# No offer to fetch Mono or Gecko, no debugger, and no WMI, whose answers crash Python.
WINEDLLOVERRIDES+=";mscoree,mshtml,winedbg.exe,wbemprox="
export KMP_AFFINITY=disabled # Intel's OpenMP can't read the processor's layout from Wine
export PYTHONPATH="Z:$PWD/src"

install_tools() {
    if ! command -v micromamba >/dev/null; then
        echo "Windows' Python comes from conda-forge: install micromamba first." >&2
        exit 1
    fi
    if ! command -v wine >/dev/null || ! command -v ld >/dev/null; then
        local as_root=()
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update
        "${as_root[@]}" apt-get install --no-install-recommends --yes wine wine64 binutils
    fi
}

install_python() {
    micromamba create --quiet --yes --prefix "$root/python" --platform win-64 --channel conda-forge \
        "python=$PYTHON_VERSION" --no-pyc
    wine wineboot --init
    wine winecfg -v win10
    # Wheels built with Rust take random numbers from a library that Wine 8 lacks. This one forwards the call.
    local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [ ! -e "$library" ]; then
        printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$root/forward.def"
        ld -m i386pep --shared --entry 0 -o "$library" "$root/forward.def"
    fi
}

# pip chooses requirements for the system that it runs on. So PyTorch's are listed here, which leaves out Linux's CUDA
# libraries, and so are those that only Windows has.
install_wheels() {
    local install=("${PYTHON:-python3}" -m pip install --quiet --upgrade --no-compile --constraint constraints.txt
        --platform win_amd64 --python-version "$PYTHON_VERSION" --only-binary=:all: --target "$packages")
    "${PYTHON:-python3}" - >"$root/requirements.txt" <<'END'
import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = project["optional-dependencies"]
print(*(name for name in project["dependencies"] + extras["chem"] + extras["tables"] if "torch" not in name), sep="\n")
END
    "${install[@]}" --no-deps torch
    "${install[@]}" --requirement "$root/requirements.txt" fsspec setuptools sympy colorama tzdata pytest torch-geometric
}

if [ ! "$root/installed" -nt pyproject.toml ] || [ ! "$root/installed" -nt constraints.txt ]; then
    mkdir -p "$root"
    install_tools
    [ -e "$root/installed" ] || install_python
    install_wheels
    touch "$root/installed"
fi

# Through pipes, because Windows' Python can't take a file of Linux's for its output.
python() { wine "$root/python/python.exe" "$@" </dev/null 2>&1 | cat; }

if [ $# -gt 0 ]; then
    python "$@"
    exit
fi

runs=$(mktemp -d)
trap 'rm -rf "$runs"' EXIT
OMP_NUM_THREADS=2 python -m edgefuse train --out "Z:$runs/cora"
python -m pytest -q -p no:cacheprovider "${TESTS[@]}"
