"""A CUDA device that is simulated on the CPU, with graph capture and replay.

A tensor is on the device if its storage is marked. As on a real device, mixing it with a CPU tensor is an error, and
a replayed graph repeats the recorded operations on the recorded buffers, with all Python values frozen.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda")
# These copy a value to the CPU, or return a shape that depends on the values.
READ_NAMES = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
READ_NAMES |= {"nonzero", "masked_select", "unique", "unique_consecutive"}
TRANSFER_NAMES = {"copy_", "__set__", "_has_compatible_shallow_copy_type"}


def list_tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_device", False)


def move_to_device(values):
    for tensor in list_tensors(values):
        tensor.untyped_storage().is_on_device = True
    return values


class SimulatedDevice(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.read_count = 0
        self.replay_count = 0
        self.graph = None  # the one that is being captured

    @property
    def is_capturing(self):
        return self.graph is not None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__name__
        if name == "__get__" and is_on_device(args[0]):
            attributes = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in attributes:
                return attributes[function.__self__.__name__]
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "cpu":
            return self.transfer_tensor(args[0], torch.device("cpu"))
        if (name == "to" and not isinstance(args[-1], torch.Tensor)) or (name == "to" and len(args) == 1):
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if device is not None:
                return self.transfer_tensor(args[0], device, dtype)

        uses_device = self.check_arguments(name, args, kwargs)
        if kwargs.get("device") is not None:
            uses_device = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu"
        assert not (self.is_capturing and uses_device and name in ("tensor", "new_tensor")), (
            "a graph copies from the CPU"
        )
        autocast = torch.autocast("cpu", cache_enabled=False) if torch.is_autocast_enabled("cuda") else nullcontext()
        with autocast, self.graph or nullcontext():
            result = function(*args, **kwargs)
        return move_to_device(result) if uses_device and name != "copy_" else result

    def check_arguments(self, name, args, kwargs):
        """Fail on a mix of devices and count the reads. Return whether any argument is on the device."""
        tensors = list_tensors((args, kwargs))
        if not any(map(is_on_device, tensors)):
            return False
        assert name not in ("numpy", "__array__"), "a device tensor is converted to numpy"
        is_indexing = name in ("__getitem__", "__setitem__")
        indices = list_tensors(args[1]) if is_indexing else []
        operands = [tensor for tensor in tensors if not any(tensor is index for index in indices)]
        if name not in TRANSFER_NAMES:
            assert all(is_on_device(tensor) or tensor.ndim == 0 for tensor in operands), f"{name} gets a CPU tensor"
        if name in READ_NAMES or any(index.dtype == torch.bool or not is_on_device(index) for index in indices):
            self.record_read(name)
        return True

    def transfer_tensor(self, tensor, device, dtype=None):
        was_on_device = is_on_device(tensor)
        is_moved = was_on_device != (device.type == "cuda")
        assert not (is_moved and self.is_capturing), "a graph copies between devices"
        if is_moved and was_on_device:
            self.record_read("cpu")
        with self.graph or nullcontext():
            result = tensor.to(dtype or tensor.dtype, copy=is_moved)
        return move_to_device(result) if device.type == "cuda" else result

    def record_read(self, name):
        assert not self.is_capturing, f"{name} reads from the device in a graph"
        self.read_count += 1


class SimulatedGraph(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device = device
        self.operations = []
        self.has_run = False

    def capture_begin(self, *_):
        self.device.graph = self

    def capture_end(self):
        self.device.graph = None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = operation(*args, **(kwargs or {}))
            if operation.namespace == "aten" and torch.Tag.inplace_view not in operation.tags:
                aliases = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
                self.operations.append((operation, *aliases))
        return result

    def replay(self):
        """Repeat the operations. Unlike a real capture, this one has run them, so the first replay does nothing."""
        self.device.replay_count += 1
        with torch._C.DisableTorchFunction(), torch.inference_mode():
            for operation, args, kwargs, buffers in self.operations if self.has_run else []:
                results = operation(*args, **kwargs)
                for buffer, result in zip(list_tensors(buffers), list_tensors(results), strict=True):
                    if buffer.data_ptr() != result.data_ptr():
                        buffer.copy_(result)
        self.has_run = True


@contextmanager
def simulate_cuda():
    device = SimulatedDevice()
    stream = SimpleNamespace(wait_stream=lambda other: None)
    cuda_functions = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda including_emulation=True: True,
        "is_current_stream_capturing": lambda: device.is_capturing,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "manual_seed": torch.default_generator.manual_seed,
        "CUDAGraph": lambda: SimulatedGraph(device),
        "graph_pool_handle": object,
        "current_stream": lambda: stream,
        "stream": nullcontext,
    }
    group_tensors = torch._C._group_tensors_by_device_and_dtype

    def group_device_tensors(*args):  # optimizers ask C++ for the device
        return {(CUDA, dtype): group for (_, dtype), group in group_tensors(*args).items()}

    with pytest.MonkeyPatch.context() as patch:
        for name, function in cuda_functions.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr("seqgen.nn.graphs.get_side_stream", lambda index: stream)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_device_tensors)
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM keeps a workspace that no replay refills
        with device:
            yield device
