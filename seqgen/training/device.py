"""Select the device and the precision, and report exhausted memory."""

import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

import torch

from seqgen.errors import UserError
from seqgen.training.config import Device, ModelConfig, TrainingConfig

SIZE_PARAM = re.compile(r"\w+_size|\w*layers|channels|blocks")
# On a CPU, and inside cuBLAS and cuDNN, a failed allocation is a plain RuntimeError.
ALLOCATION_FAILURE = re.compile(r"allocate memory|not enough memory|out of memory|bad_alloc|ALLOC(ATION)?_FAILED")


def select_device(device: Device) -> torch.device:
    if device not in get_args(Device):
        raise UserError(f'device is "{device}"; choose from {", ".join(get_args(Device))}')
    if device == "cpu":
        return torch.device("cpu")
    problem = find_cuda_problem()
    if problem is None:
        return torch.device("cuda")
    if device == "cuda":
        raise UserError(f"device is cuda, but {problem}; choose auto or cpu")
    if torch.cuda.is_available():
        warnings.warn(f"using the CPU, since {problem}", stacklevel=2)
    return torch.device("cpu")


def find_cuda_problem() -> str | None:
    """Return why torch cannot compute on a GPU, or None if it can."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA GPU"
    try:
        torch.ones(1, device="cuda").add_(1)  # fails if this build of torch has no kernels for the card
    except (RuntimeError, AssertionError) as error:
        return f"torch {torch.__version__} cannot run on this GPU ({str(error).splitlines()[0]})"
    return None


def validate_process_count(device: Device, processes: int) -> None:
    """Raise a `UserError` if `device` is unusable, or if this machine has fewer GPUs than `processes`."""
    if select_device(device).type == "cuda" and processes > torch.cuda.device_count():
        raise UserError(
            f"distributed.processes is {processes}, but this machine has {torch.cuda.device_count()} GPU(s); "
            "lower it, or set device to cpu"
        )


def should_use_bf16(device: torch.device, config: TrainingConfig) -> bool:
    """Return whether `config.precision` allows bf16 and `device` multiplies it faster than float32."""
    if config.precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # AVX-512 BF16 doubles the speed of a matrix product on AMD, but halves it on Intel, which gains only with AMX.
    features = torch.cpu.get_capabilities()
    is_amd = features.get("sse4a", False)
    return bool(features.get("amx_bf16") or (is_amd and features.get("avx512_bf16")))


def seed_generator(device: torch.device, seed: int) -> None:
    """Seed the default generator of `device` alone. `torch.manual_seed` is too slow to call at every step."""
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@contextmanager
def allow_tf32(is_allowed: bool) -> Iterator[None]:
    """Set whether cuDNN may round float32 operands to TF32. By default it does, which changes a fourth decimal."""
    was_allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = is_allowed
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = was_allowed


@contextmanager
def float32_inference() -> Iterator[None]:
    """Compute without gradients and in true float32, as all scoring and generation does. Also a decorator."""
    with torch.inference_mode(), allow_tf32(False):
        yield


@contextmanager
def explain_out_of_memory(config: ModelConfig) -> Iterator[None]:
    """Turn a failed allocation into a `UserError` that names the params in `config` that determine memory use."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or ALLOCATION_FAILURE.search(str(error))):
            raise
        traceback.clear_frames(error.__traceback__)  # frees their tensors, so that the caller has memory to clean up
        sizes = [f"{key} ({value})" for key, value in config if SIZE_PARAM.fullmatch(key)]
        raise UserError(
            f"the model does not fit in memory; lower {', '.join(sizes)} "
            f"or training.batch_size ({config.training.batch_size})"
        ) from error
