"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass

from llvmlite import binding as llvm

from edgefuse.engine.torch_internals import openmp_thread_number

# Some virtual machines on Apple's processors list these though they lack them, and our vectors have fixed lengths.
# Each takes with it the features that build on it.
WITHOUT_SCALABLE_VECTORS = "-sve,-sme"


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    numbers_threads: bool = False  # whether kernels can ask OpenMP which thread they are on

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        """NEON's registers hold 16 bytes, but it has enough of them to take two at a time."""
        return 64 if self.has("avx512f") else 32

    @property
    def accumulators(self) -> int:
        """How many vectors a loop can keep in registers, with room left for its operands."""
        return 16 if self.has("avx512f") else 8

    @functools.cache  # noqa: B019 - there are only a few targets
    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        is_arm = self.triple.startswith(("aarch64", "arm64"))
        features = ",".join(filter(None, [self.features, WITHOUT_SCALABLE_VECTORS * is_arm]))
        # The linker for Windows allocates code and constants apart. It would abort where large tensors lie between.
        model = "large" if "windows" in self.triple else "small"
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, features, opt=2, reloc="pic", codemodel=model
        )


@functools.cache
def host() -> Target:
    """This processor, or the older x86 level that EDGEFUSE_CPU names."""
    triple, numbers_threads = llvm.get_process_triple(), openmp_thread_number() is not None
    match os.environ.get("EDGEFUSE_CPU", "host"):
        case "host":
            return Target(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), numbers_threads)
        case "avx2":
            return Target(triple, "x86-64-v3", "", numbers_threads)
        case other:
            raise ValueError(f"EDGEFUSE_CPU is {other!r}; expected 'host' or 'avx2'")
