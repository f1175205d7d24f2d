"""The state of a simulated computer: its devices' memory, pinned memory and the counters."""

import ctypes
import threading
import weakref
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

DEVICE_COUNT = 2
TOTAL_MEMORY = 16 << 30
PER_THREAD_STREAM = 2  # CUDA's handle for it
POISON = 0xFF  # NaN as a float, -1 as an integer

_ALIGNMENT = 256
_GAP = 4096  # around every allocation, so that an overrun does not land in the next one


class OutOfMemoryError(MemoryError):
    """An allocation would go past `memory_limit`."""

    def __init__(self, size, total, limit=0):
        super().__init__(
            f"Out of memory allocating {size:,} bytes "
            f"(allocated so far: {total:,} bytes, limit set to: {limit:,} bytes)."
        )


class StreamError(RuntimeError):
    """Host memory was reused while a copy from it could still be running."""


def address_of(host_array):
    return host_array.__array_interface__["data"][0]


class Allocation:
    """A block of device memory. It is free again once no array refers to it."""

    def __init__(self, machine, size, track_writes):
        self.machine = machine
        self.device_id = machine.current_device
        self.pool = machine.queue_of()
        self.size = size
        padded = np.empty(size + 2 * _GAP + _ALIGNMENT, np.uint8)
        start = _GAP + -address_of(padded) % _ALIGNMENT
        self.bytes = padded[start : start + size]
        self.ptr = address_of(padded) + start
        self.written = np.zeros(size, np.uint8) if track_writes else None

    def holds(self, address):
        return self.ptr <= address < self.ptr + self.size


class _PerThread(threading.local):
    def __init__(self):
        self.device_id = 0
        self.outer_devices = []
        self.streams = [[] for _ in range(DEVICE_COUNT)]  # the `with` blocks entered, by device
        self.current_streams = [None] * DEVICE_COUNT  # None for the default one


class Machine:
    """Everything that one `simulated_cupy()` owns."""

    def __init__(self, checked, seed, edit, portable_switch):
        self.checked = checked
        self.seed = seed
        self.edit = edit
        self.portable_switch = portable_switch
        self.syncs = []
        self.launches = []
        self.dlpack_imports = []
        self.array_operations = 0
        self.memory_limit = None
        self.thread = _PerThread()
        self._lock = threading.RLock()
        self._allocations = weakref.WeakSet()
        self._pinned = weakref.WeakValueDictionary()
        self._pending = defaultdict(deque)  # by queue: the copies and marks not yet waited for
        self._pools = defaultdict(Counter)  # by queue: its blocks of each size, in use or not

    @property
    def current_device(self):
        return self.thread.device_id

    def count_operation(self):
        with self._lock:
            self.array_operations += 1

    def allocate(self, size, *, track_writes=False):
        with self._lock:
            if self.memory_limit is not None:
                used = self.used_bytes(self.current_device)
                if used + size > self.memory_limit:
                    raise OutOfMemoryError(size, used, self.memory_limit)
            allocation = Allocation(self, size, track_writes and self.checked)
            self._allocations.add(allocation)
            pool = self._pools[allocation.pool]
            in_use = sum((a.pool, a.size) == (allocation.pool, size) for a in self._allocations)
            pool[size] = max(pool[size], in_use)
        return allocation

    def allocations(self, device_id=None):
        with self._lock:
            return [a for a in self._allocations if device_id in (None, a.device_id)]

    def used_bytes(self, device_id):
        return sum(allocation.size for allocation in self.allocations(device_id))

    def pooled_bytes(self, device_id):
        """As in CuPy, a freed block is kept for the stream that took it. Here none is split."""
        with self._lock:
            pools = [pool for queue, pool in self._pools.items() if queue[0] == device_id]
            return sum(sum(pool.elements()) for pool in pools)

    def empty_pools(self, stream=None):
        with self._lock:
            for pool in [self.queue_of(stream)] if stream else list(self._pools):
                self._pools[pool] = Counter(a.size for a in self._allocations if a.pool == pool)

    def allocate_pinned(self, size):
        storage = np.full(size, POISON, np.uint8)
        pinned = (ctypes.c_ubyte * size).from_buffer(storage)
        pinned.ptr, pinned.size, pinned.storage = address_of(storage), lambda: size, storage
        with self._lock:
            self._pinned[pinned.ptr] = pinned
        return pinned

    def pinned_at(self, address):
        """The pinned block that holds an address, or None."""
        with self._lock:
            return next((p for p in self._pinned.values() if 0 <= address - p.ptr < len(p)), None)

    # Device work is done at once. Only its effects on host memory wait for a synchronisation.

    def queue_of(self, stream=None):
        """What identifies a stream's work. The default is the current stream."""
        stream = stream or self.thread.current_streams[self.current_device]
        if stream is None:
            return self.current_device, 0, None
        if stream.device_id not in (-1, self.current_device):
            raise RuntimeError(f"this stream belongs to device {stream.device_id}")
        owner = threading.current_thread() if stream.ptr == PER_THREAD_STREAM else None
        return self.current_device, stream.ptr, owner

    def download(self, queue, values, out):
        """Starts a copy to the host. `out` is poison until the queue is waited for."""
        # A download may reuse the buffer of an upload that is ahead of it in the same queue.
        with self._lock:
            pending = self._pending[queue]
            for earlier in list(pending):
                if isinstance(earlier, _Upload) and np.may_share_memory(earlier.region, out):
                    earlier.finish()
                    pending.remove(earlier)
            pending.append(_Download(values.copy(), out))
            out.reshape(-1, order="A").view(np.uint8)[:] = POISON

    def watch_upload(self, queue, source):
        """Fails the queue's next wait if pinned `source` is changed or freed before it."""
        pinned = self.pinned_at(address_of(source))
        if pinned is None:
            return  # CUDA has read pageable memory by the time the call returns
        start = address_of(source) - pinned.ptr
        region = pinned.storage[start : start + source.nbytes]
        with self._lock:
            self._pending[queue].append(_Upload(weakref.ref(pinned), region, region.copy()))

    def mark(self, queue):
        with self._lock:
            self._pending[queue].append(mark := _Mark())
        return mark

    def wait_for(self, queue, mark):
        """Waits for a queue's work up to a mark."""
        with self._lock:
            self.syncs.append("Event.synchronize")
            while mark is not None and not mark.done:
                self._pending[queue].popleft().finish()

    def synchronize(self, reason, queue=None):
        """Waits for one queue, or for the whole current device."""
        # Under the lock, or another thread's wait for the same queue could return too early.
        with self._lock:
            self.syncs.append(reason)
            queues = [queue] if queue else [q for q in self._pending if q[0] == self.current_device]
            for pending in map(self._pending.__getitem__, queues):
                while pending:
                    pending.popleft().finish()


@dataclass(eq=False)
class _Upload:
    pinned: weakref.ref
    region: np.ndarray
    snapshot: np.ndarray

    def finish(self):
        if self.pinned() is None:
            raise StreamError("pinned memory was freed before its upload was waited for")
        if not np.array_equal(self.region, self.snapshot):
            raise StreamError("pinned memory was overwritten before its upload was waited for")


@dataclass(eq=False)
class _Download:
    values: np.ndarray
    out: np.ndarray

    def finish(self):
        np.copyto(self.out, self.values)


class _Mark:
    done = False

    def finish(self):
        self.done = True
