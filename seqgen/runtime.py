"""Process-wide settings that make torch faster on a CPU. They change no result. Apply them before importing torch."""

import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD = -1  # parameter numbers of glibc's mallopt
M_MMAP_MAX = -4


def configure_openmp() -> None:
    """Make an idle OpenMP thread sleep after a few microseconds.

    By default it spins for milliseconds, on a core that another process needs. Two trainings on two cores then each
    run about 40 times slower.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "300")


def configure_memory() -> None:
    """Tune the garbage collector, oneDNN's kernel cache and the allocator for a training's repeated allocations."""
    gc.set_threshold(100_000)  # importing torch and MLflow creates a million objects, and none of them is garbage
    # oneDNN compiles a kernel for each batch shape, and by default caches 1,024 of them.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    # By default glibc unmaps each large tensor when it is freed, so the next step faults all its pages in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(M_MMAP_MAX, 0)
