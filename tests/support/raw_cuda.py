"""The driver API with no checks in between, for testing the stand-ins themselves."""

import os

import numpy as np
from cuda.bindings import driver

PTX = b""".version 8.0
.target sm_80
.address_size 64
.global .align 4 .u32 table[2] = {7, 9};
.visible .entry poke(.param .u8 flag, .param .u64 .ptr .align 4 where) .maxntid 64, 2, 1
{
    .shared .align 4 .b8 tile[256];
    @!%p1 bra DONE;  // a comment; with a semicolon
DONE:
    ret;
}
"""


def cu(name, *arguments):
    result, *values = getattr(driver, name)(*arguments)
    assert result == 0, f"{name}: {result!r}"
    return values[0] if len(values) == 1 else values


def code(name, *arguments):
    return int(getattr(driver, name)(*arguments)[0])


def struct(kind, **fields):
    result = getattr(driver, kind)()
    for path, value in fields.items():
        *parents, last = path.split("__")
        holder = result
        for parent in parents:
            holder = getattr(holder, parent)
        setattr(holder, last, value)
    return result


def create_context(device=0):
    return cu("cuCtxCreate", *[None] * (driver.CUDA_VERSION >= 13000), 0, device)


def read(pointer, count=1):
    out = np.empty(count, "i4")
    cu("cuMemcpyDtoH", out, pointer, out.nbytes)
    return out.tolist()


def launch(function, block, *values, shared=0, stream=0):
    pointers = np.array([value.ctypes.data for value in values], "u8")
    return code("cuLaunchKernel", function, 1, 1, 1, block, 1, 1, shared, stream, pointers.ctypes.data, 0)


def one(value, dtype="u8"):
    return np.array([int(value)], dtype)


def is_open(descriptor):
    return os.path.exists(f"/proc/self/fd/{descriptor}")


def import_memory(descriptor, size=4096):
    kind = driver.CUexternalMemoryHandleType(1)
    return driver.cuImportExternalMemory(
        struct("CUDA_EXTERNAL_MEMORY_HANDLE_DESC", type=kind, handle__fd=descriptor, size=size)
    )


def map_buffer(memory, size=4096, offset=0):
    description = struct("CUDA_EXTERNAL_MEMORY_BUFFER_DESC", size=size, offset=offset)
    return cu("cuExternalMemoryGetMappedBuffer", memory, description)


def import_semaphore(descriptor, kind=9):
    kind = driver.CUexternalSemaphoreHandleType(kind)
    description = struct("CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC", type=kind, handle__fd=descriptor)
    return driver.cuImportExternalSemaphore(description)


def enqueue(verb, semaphore, value, stream=0):
    parameters = struct(f"CUDA_EXTERNAL_SEMAPHORE_{verb.upper()}_PARAMS", params__fence__value=value)
    cu(f"cu{verb}ExternalSemaphoresAsync", [semaphore], [parameters], 1, stream)
