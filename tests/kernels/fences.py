"""Buffers whose surroundings cannot be touched unnoticed, and a run on them."""

import functools

import numpy as np

from tests.kernels.calls import element


class Heap:
    """AddressSanitizer fences each allocation, on both sides."""

    device = "cpu"

    def place(self, slot, array):
        """Where a copy of the array lies, and a function that reads it back."""
        copy = array.copy()
        return copy.ctypes.data, lambda: copy


class Card:
    """Each buffer touches unmapped addresses on one side, and on the other a band that must stay NaN."""

    device, ROOM, BAND = "cuda", 16 << 20, 1 << 16

    def __init__(self, side):
        from cuda.bindings import driver

        self.driver, self.side = driver, side
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.call("cuDevicePrimaryCtxRetain", 0))
        self.room = functools.cache(self._map)

    def call(self, name, *arguments):
        status, *results = getattr(self.driver, name)(*arguments)
        assert not status, f"{name}: {status.name}"
        return results[0] if results else None

    def _map(self, slot):
        kind, access = self.driver.CUmemAllocationProp(), self.driver.CUmemAccessDesc()
        kind.type = self.driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = self.driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (kind.location, access.location):
            location.type, location.id = self.driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, 0
        start = int(self.call("cuMemAddressReserve", 3 * self.ROOM, 0, 0, 0)) + self.ROOM
        self.call("cuMemMap", start, self.ROOM, 0, self.call("cuMemCreate", self.ROOM, kind, 0), 0)
        self.call("cuMemSetAccess", start, self.ROOM, [access], 1)
        return start

    def place(self, slot, array):
        image = np.full(array.nbytes + self.BAND, 0xFF, np.uint8)
        assert image.size <= self.ROOM
        offset, start = (self.BAND, self.ROOM - image.size) if self.side == "end" else (0, 0)
        inside, start = slice(offset, offset + array.nbytes), start + self.room(slot)
        image[inside] = array.reshape(-1).view(np.uint8)
        self.call("cuMemcpyHtoD", start, image.ctypes.data, image.size)
        self.call("cuCtxSynchronize")

        def read():
            self.call("cuCtxSynchronize")
            self.call("cuMemcpyDtoH", image.ctypes.data, start, image.size)
            assert (np.delete(image, inside) == 0xFF).all(), "a write outside a buffer"
            return image[inside].copy().view(array.dtype).reshape(array.shape)

        return start + offset, read


def run_fenced(session, memory, feed, like, too_short=None):
    """The outputs, which are shaped `like` these. The input `too_short` lacks the last row of its shape."""
    binding, readers = session.io_binding(), {}
    outputs = {
        value.name: np.full_like(x, np.nan) for value, x in zip(session.get_outputs(), like, strict=True)
    }
    for slot, (name, array) in enumerate((feed | outputs).items()):
        held = array.ravel()[: -array.shape[-1]] if name == too_short else array
        address, readers[name] = memory.place(slot, held)
        bind = binding.bind_input if name in feed else binding.bind_output
        bind(name, memory.device, 0, element(array), array.shape, address)
    session.run_with_iobinding(binding)
    for name, array in feed.items():
        assert readers[name]().tobytes() == array.tobytes(), f"a write to the input {name}"
    return [readers[name]() for name in outputs]
