"""The stand-in for `cupy.cuda`: devices, streams and pinned memory."""

import functools
import itertools
import operator
from types import SimpleNamespace

from .machine import DEVICE_COUNT, PER_THREAD_STREAM, TOTAL_MEMORY, OutOfMemoryError

_MEMORY_UNREGISTERED, _MEMORY_HOST, _MEMORY_DEVICE = range(3)
_stream_handles = itertools.count(0x1000, 0x10)


class CUDARuntimeError(RuntimeError):
    """The CUDA runtime would have refused the call."""


class Device:
    """One of the simulated GPUs. As in CuPy, a wrong number fails only when it is used."""

    compute_capability = "75"

    def __init__(self, machine, device=None):
        self._machine = machine
        self.id = machine.current_device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __hash__(self):
        return hash(self.id)

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def use(self):
        self._machine.thread.device_id = _existing(self.id)
        return self

    def __enter__(self):
        outer = self._machine.current_device
        self.use()
        self._machine.thread.outer_devices.append(outer)
        return self

    def __exit__(self, *exception):
        self._machine.thread.device_id = self._machine.thread.outer_devices.pop()

    def synchronize(self):
        with self:
            self._machine.synchronize("Device.synchronize")

    @property
    def attributes(self):
        _existing(self.id)
        return {
            "MultiProcessorCount": 4,
            "MaxThreadsPerBlock": 1024,
            "MaxThreadsPerMultiProcessor": 1024,
            "MaxSharedMemoryPerBlock": 48 * 1024,
            "WarpSize": 32,
        }

    @property
    def mem_info(self):
        total = self._machine.memory_limit or TOTAL_MEMORY
        return total - self._machine.used_bytes(_existing(self.id)), total


def _existing(device_id):
    if not 0 <= device_id < DEVICE_COUNT:
        raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
    return device_id


class _Stream:
    _machine = None  # set by each machine's subclass

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0 if null else PER_THREAD_STREAM if ptds else next(_stream_handles)
        self.device_id = -1 if null or ptds else self._machine.current_device
        self.is_non_blocking = non_blocking

    @classmethod
    def from_external(cls, obj):
        if not hasattr(obj, "__cuda_stream__"):
            raise TypeError(f"{type(obj).__name__} does not implement __cuda_stream__")
        stream = cls(null=True)
        _, stream.ptr = obj.__cuda_stream__()
        return stream

    def __cuda_stream__(self):
        return 0, self.ptr

    def __eq__(self, other):
        return isinstance(other, _Stream) and other.ptr == self.ptr

    def __hash__(self):
        return hash(self.ptr)

    def __repr__(self):
        return f"<Stream {self.ptr} (device {self.device_id})>"

    def use(self):
        self._machine.queue_of(self)  # refuses a stream of another device
        self._machine.thread.current_streams[self._machine.current_device] = self
        return self

    def __enter__(self):
        self._machine.thread.streams[self._machine.current_device].append(self.use())
        return self

    def __exit__(self, *exception):
        """As in CuPy, this goes back to the enclosing `with`, whatever `use` chose since."""
        thread, device = self._machine.thread, self._machine.current_device
        thread.streams[device].pop()
        thread.current_streams[device] = next(reversed(thread.streams[device]), None)

    def record(self):
        event = Event(self._machine)
        event.record(self)
        return event

    def wait_event(self, event):
        """Device work is done at once here, so it is in order already."""

    def synchronize(self):
        with Device(self._machine, None if self.device_id < 0 else self.device_id):
            self._machine.synchronize("Stream.synchronize", self._machine.queue_of(self))


class Event:
    """A point in a stream. It is not done until the host has waited for it, or for its stream."""

    def __init__(self, machine, block=False, disable_timing=False):
        self._machine = machine
        self._queue = self._mark = None

    def record(self, stream=None):
        self._queue = self._machine.queue_of(stream)
        self._mark = self._machine.mark(self._queue)

    @property
    def done(self):
        return self._mark is None or self._mark.done

    def synchronize(self):
        self._machine.wait_for(self._queue, self._mark)


def cuda_namespace(machine):
    """What `cupy.cuda` is for one machine."""

    class Stream(_Stream):
        _machine = machine

    Stream.null = Stream(null=True)
    Stream.ptds = Stream(ptds=True)

    def get_current_stream(device_id=-1):
        device = machine.current_device if device_id < 0 else device_id
        return machine.thread.current_streams[device] or Stream.null

    def get_device_properties(device):
        name = f"Simulated GPU {_existing(device)}".encode()
        return {"name": name, "totalGlobalMem": TOTAL_MEMORY, "major": 7, "minor": 5}

    def pointer_get_attributes(ptr):
        if machine.pinned_at(ptr) is not None:
            return SimpleNamespace(type=_MEMORY_HOST)
        on_device = any(allocation.holds(ptr) for allocation in machine.allocations())
        return SimpleNamespace(type=_MEMORY_DEVICE if on_device else _MEMORY_UNREGISTERED)

    return SimpleNamespace(
        Device=functools.partial(Device, machine),
        Event=functools.partial(Event, machine),
        Stream=Stream,
        get_current_stream=get_current_stream,
        alloc_pinned_memory=lambda size: machine.allocate_pinned(operator.index(size)),
        is_available=lambda: True,
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDevice=lambda: machine.current_device,
            getDeviceCount=lambda: DEVICE_COUNT,
            getDeviceProperties=get_device_properties,
            pointerGetAttributes=pointer_get_attributes,
            memoryTypeHost=_MEMORY_HOST,
            memoryTypeDevice=_MEMORY_DEVICE,
        ),
    )
