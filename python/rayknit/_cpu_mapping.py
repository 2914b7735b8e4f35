"""Maps PyTorch's CUDA devices to the CPU, for run_on_cpu."""

import contextlib
import functools
import multiprocessing
import multiprocessing.spawn
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

# The functions whose positional arguments may be devices or element types. The last one implements Module.to.
_CONVERSIONS = {torch.device, torch.Tensor.to, torch.Tensor.type, torch._C._nn._parse_to}


def _is_cuda_device(value: Any) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cuda"
    return isinstance(value, str) and value.partition(":")[0] == "cuda"


def _map_value(value: Any) -> Any:
    """float16 becomes float32, because trackers combine it with float32 under an autocast that only CUDA applies."""
    return "cpu" if _is_cuda_device(value) else torch.float32 if value is torch.float16 else value


def _map_device(value: Any) -> Any:
    """An integer is the index of a CUDA device."""
    return "cpu" if type(value) is int else _map_value(value)


class _CpuMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
            return args[0]
        if func is torch.Tensor.half:
            return args[0].float()
        # As on CUDA, this does nothing: a tensor is moved to shared memory if it is sent to a spawned process. Sharing
        # DROID-SLAM's buffers at once would take 3 GB of /dev/shm, which a container often lacks.
        if func is torch.Tensor.share_memory_ and multiprocessing.get_start_method(allow_none=True) == "spawn":
            return args[0]
        if func is torch.device and args and _map_device(args[0]) == "cpu":
            return func("cpu")
        if func in _CONVERSIONS:
            args = [_map_device(value) for value in args]
        if not kwargs:
            return func(*args)
        kwargs = {key: _map_device(value) if key in ("device", "dtype") else value for key, value in kwargs.items()}
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return func(*args, **kwargs)


class _HostEvent:
    """Replaces torch.cuda.Event in the trackers' timers. Work on the CPU is complete when its call returns."""

    def __init__(self, *_arguments: Any, **_options: Any) -> None:
        self.seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end_event: "_HostEvent") -> float:
        return 1000 * (end_event.seconds - self.seconds)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: Any = None) -> None:
        pass


class _NoDeviceSwitch(contextlib.nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


def _make_no_op() -> Callable[..., None]:
    """Each replacement must be a distinct object, or importing torch._dynamo, as every optimizer does, fails."""
    return lambda *_arguments, **_options: None


def _replace_cuda_functions() -> None:
    replacements = {
        "Event": _HostEvent,
        "current_device": lambda: 0,
        "device": _NoDeviceSwitch,
        "set_device": _make_no_op(),
        "synchronize": _make_no_op(),
    }
    vars(torch.cuda).update(replacements)
    # Trackers limit the host threads beside a GPU, DPVO to two. Here those threads run the networks.
    torch.set_num_threads = _make_no_op()
    # A checkpoint records the device of each tensor. The lowest priority number is tried first.
    torch.serialization.register_package(
        0, lambda storage: None, lambda storage, location: storage if _is_cuda_device(location) else None
    )
    load = torch.load

    @functools.wraps(load)
    def load_without_mapping(*arguments: Any, **options: Any) -> Any:
        # A stored float16 tensor is rebuilt over its bytes, so its dtype must not change.
        with torch._C.DisableTorchFunction():
            return load(*arguments, **options)

    torch.load = load_without_mapping
    warnings.filterwarnings("ignore", message=".*CUDA is not available.*Disabling")


def _flush_subnormal_numbers() -> None:
    """DROID-SLAM's trained weights contain subnormal numbers, which slow a CPU's convolutions about 30 times.

    Threads inherit the setting, so it must precede PyTorch's first parallel operation.
    """
    torch.set_flush_denormal(True)
    warnings.filterwarnings("ignore", message="The value of the smallest subnormal")


def _extend_to_new_threads() -> None:
    """A function mode applies only to the thread that entered it."""
    start_thread = threading.Thread.start

    def start_in_mode(thread: threading.Thread) -> None:
        run_thread = thread.run

        def run_in_mode() -> None:
            with _CpuMode():
                run_thread()

        thread.run = run_in_mode  # type: ignore[method-assign]
        start_thread(thread)

    threading.Thread.start = start_in_mode  # type: ignore[method-assign,assignment]


class _ChildInstaller:
    """Installs the mapping in the process that unpickles it."""

    def __reduce__(self) -> tuple[Callable[[], None], tuple[()]]:
        return install_cpu_mapping, ()


def _extend_to_new_processes() -> None:
    """A spawned process imports the script again, and before that unpickles its preparation data."""
    get_data = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: get_data(name) | {"cpu_mapping": _ChildInstaller()}
    # The fork server would import the script without the mapping.
    multiprocessing.set_forkserver_preload(["torch"])


@functools.cache
def install_cpu_mapping() -> None:
    """Applies the mapping to the calling thread, and to the threads and processes that start later."""
    _replace_cuda_functions()
    _flush_subnormal_numbers()
    _extend_to_new_threads()
    _extend_to_new_processes()
    _CpuMode().__enter__()  # type: ignore[no-untyped-call]
