"""A stand-in for `pycuda.driver` that fails on whatever would be a race, a crash or a leak on a GPU.

Work is done at once, but each stream keeps a vector clock, so that two uses of one buffer which no event
orders are caught. A download leaves NaN in its destination until the host has waited for it.
"""

import threading
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace

import numpy as np


class Error(Exception):
    pass


class OutOfMemory(Error):
    pass


class Machine:
    """One GPU's state, which tests set up and look into."""

    def __init__(self, name="Xavier", compute_capability=(7, 2), memory_bytes=8 << 30):
        self.name, self.compute_capability, self.memory_bytes = name, compute_capability, memory_bytes
        self.has_driver = True
        self.broken = False
        self.distort = lambda output: output  # stands for a faulty kernel
        self.needed_libraries = set()  # stands for a layer with no kernel of TensorRT's own
        self.while_waiting = lambda: None
        self.lock = threading.RLock()  # a thread may wait for an event while another queues work
        self.faults = []
        self.live = {}  # all that must be freed, by id
        self.memory = {}  # device allocations, by address
        self.allocations = 0
        self.history = []
        self.host_clock = {}
        self.unfinished = []  # (stream, tick, what happens when the host has waited for it)
        self._thread = threading.local()

    def require(self, condition, fault):
        if not condition:
            self.faults.append(fault)  # kept, since an exception in a destructor goes nowhere
            raise AssertionError(fault)

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def push(self, step):
        self.require(self.depth + step >= 0, "popped a context that was not pushed")
        self._thread.depth = self.depth + step

    def call(self, what):
        self.require(self.depth, f"{what} with no current context")
        if self.broken:
            raise Error(f"{what} failed: unspecified launch failure")

    def hold(self, thing):
        self.call(type(thing).__name__)
        self.live[id(thing)] = type(thing).__name__

    def release(self, thing):
        kind = self.live.pop(id(thing), None)
        if kind and not self.depth and not self.broken:
            self.faults.append(f"{kind} was destroyed with no current context")

    def use(self, stream, address, size, writes):
        """The device bytes at an address, for the operation that `stream` has just begun."""
        self.require(address in self.memory, f"{address:#x} is not a live device allocation")
        block = self.memory[address]
        self.require(0 < size <= len(block.data), f"{size} bytes do not fit in {len(block.data)}")
        self.require(writes or size <= block.filled, "read device memory that was never written")
        for other, tick, wrote in block.uses:
            ordered = stream.clock.get(other, 0) >= tick
            self.require(ordered or not (writes or wrote), "unsynchronised use of device memory")
        mine = (stream.handle, stream.clock[stream.handle], writes)
        block.uses = [mine] if writes else [*block.uses, mine]
        block.filled = size if writes else block.filled
        return block.data[:size]

    def wait(self, clock):
        self.call("synchronize")
        self.while_waiting()
        with self.lock:
            self.history.append("wait")
            _merge(self.host_clock, clock)
            done = [entry for entry in self.unfinished if self.has_finished(*entry[:2])]
            self.unfinished = [entry for entry in self.unfinished if not self.has_finished(*entry[:2])]
            for _, _, finish in done:
                finish()

    def has_finished(self, stream_handle, tick):
        return self.host_clock.get(stream_handle, 0) >= tick


def make_driver(machine):
    streams = machine.streams = {}

    class Context:
        def push(self):
            machine.push(1)

        @staticmethod
        def pop():
            machine.push(-1)

    class Device:
        def __init__(self, number):
            assert number == 0

        def name(self):
            return machine.name

        def compute_capability(self):
            return machine.compute_capability

        def total_memory(self):
            return machine.memory_bytes

        def retain_primary_context(self):
            return Context()

    class Stream:
        handle = None

        def __init__(self):
            machine.hold(self)
            self.handle = len(streams) + 1
            self._queue = streams[self.handle] = Queue(machine, self.handle)

        def __del__(self):
            machine.release(self)

        def synchronize(self):
            machine.wait(self._queue.clock)

        def wait_for_event(self, event):
            machine.call("wait_for_event")
            _merge(self._queue.clock, event._clock)

    class Event:
        def __init__(self, flags=0):
            machine.hold(self)
            self._clock = {}

        def __del__(self):
            machine.release(self)

        def record(self, stream):
            machine.call("record")
            self._clock = dict(stream._queue.clock)

        def synchronize(self):
            machine.wait(self._clock)

    class DeviceAllocation:
        def __init__(self, size):
            machine.require(type(size) is int and size > 0, f"cannot allocate {size!r} bytes")
            if size + sum(len(block.data) for block in machine.memory.values()) > machine.memory_bytes:
                raise OutOfMemory("cuMemAlloc failed: out of memory")
            machine.hold(self)
            machine.allocations += 1
            self._address = machine.allocations << 32
            machine.memory[self._address] = SimpleNamespace(data=np.empty(size, np.uint8), filled=0, uses=[])

        def __int__(self):
            return self._address

        def free(self):
            machine.call("free")
            uses = machine.memory.pop(self._address).uses
            machine.require(
                all(machine.has_finished(*use[:2]) for use in uses), "freed memory that is in use"
            )
            machine.release(self)

    class PagelockedHostAllocation(bytearray):
        def free(self):
            machine.call("free")
            machine.require(id(self) in machine.live, "freed pinned memory twice")
            machine.release(self)

    def pinned_bytes(array):
        owner = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        machine.require(id(owner) in machine.live, "an asynchronous copy needs live pinned memory")
        machine.require(array.flags.c_contiguous, "a copy needs a contiguous array")
        return array.reshape(-1).view(np.uint8)

    def init(flags=0):
        if not machine.has_driver:
            raise Error("cuInit failed: no CUDA-capable device is detected")

    def pagelocked_empty(shape, dtype):
        owner = PagelockedHostAllocation(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        machine.hold(owner)
        return np.ndarray(shape, dtype, buffer=owner)

    def mem_alloc(size):
        return DeviceAllocation(size)

    def memcpy_htod_async(dest, src, stream):
        source, queue = pinned_bytes(src), stream._queue.begin("upload")
        machine.use(queue, int(dest), len(source), writes=True)[:] = sent = source.copy()
        queue.then(lambda: machine.require(np.array_equal(source, sent), "changed a batch during its upload"))

    def memcpy_dtoh_async(dest, src, stream):
        target, queue = pinned_bytes(dest), stream._queue.begin("download")
        received = machine.use(queue, int(src), len(target), writes=False).copy()
        target[:] = 0xFF
        queue.then(lambda: np.copyto(target, received))

    parts = (Context, Device, Stream, Event, DeviceAllocation, PagelockedHostAllocation, Error, init)
    parts += (pagelocked_empty, mem_alloc, memcpy_htod_async, memcpy_dtoh_async)
    event_flags = type("event_flags", (), {"BLOCKING_SYNC": 1, "DISABLE_TIMING": 2})
    return as_module("pycuda.driver", *parts, event_flags, MemoryError=OutOfMemory)


class Queue:
    """What a stream has been given so far."""

    def __init__(self, machine, handle):
        self.machine, self.handle, self.clock = machine, handle, {handle: 0}

    def begin(self, what):
        self.machine.call(what)
        self.machine.history.append(what)
        with self.machine.lock:
            _merge(self.clock, self.machine.host_clock)
        self.clock[self.handle] += 1
        return self

    def then(self, finish):
        with self.machine.lock:
            self.machine.unfinished.append((self.handle, self.clock[self.handle], finish))


def as_module(name, *parts, **values):
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update({part.__name__: part for part in parts}, **values)
    return module


def _merge(clock, other):
    for stream, tick in other.items():
        clock[stream] = max(clock.get(stream, 0), tick)
