"""Forward plus backward beside DGL and PyG. Run `python -m benchmarks --help`."""

import os
import warnings

os.environ["KINETO_LOG_LEVEL"] = "6"  # the profiler, which counts memory, would log every start and stop
warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")
warnings.filterwarnings("ignore", "The usage of `scatter|TensorFloat32 tensor cores|Synchronization debug mode")
