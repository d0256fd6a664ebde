"""A Python function as an XLA custom call, through the C interface in jaxlib's xla/ffi/api/c_api.h.

Unlike a JAX callback, such a call can be recorded in a CUDA graph, and its program kept in the compilation
cache. A test compares these structures with that header.
"""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p, sizeof
from typing import NamedTuple

import jax

_METADATA, _INTERNAL_ERROR, _RECORDABLE = 1, 13, 1
_VERSION = (0, 3)
_alive: dict[str, Callable[[int], int | None]] = {}  # XLA holds only the handlers' addresses


class Buffer(NamedTuple):
    address: int
    shape: tuple[int, ...]


def _struct(*, extensible: bool = True, **fields: type) -> type[ctypes.Structure]:
    head = {"struct_size": c_size_t} | ({"extension_start": c_void_p} if extensible else {})
    return type("Struct", (ctypes.Structure,), {"_fields_": list((head | fields).items())})


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)
Api_Version = _struct(major_version=c_int, minor_version=c_int)
Metadata = _struct(extensible=False, api_version=Api_Version, traits=c_uint32)
Metadata_Extension = _struct(extensible=False, type=c_int, next=c_void_p, metadata=POINTER(Metadata))
_Buffer = _struct(dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Args = _struct(size=c_int64, types=c_void_p, args=POINTER(POINTER(_Buffer)))
Error_Create_Args = _struct(message=c_char_p, errc=c_int)
Stream_Get_Args = _struct(ctx=c_void_p, stream=c_void_p)
Api = _struct(
    api_version=Api_Version,
    internal_api=c_void_p,
    XLA_FFI_Error_Create=_Function,
    others=c_void_p * 3,
    XLA_FFI_Stream_Get=_Function,
)
CallFrame = _struct(api=POINTER(Api), ctx=c_void_p, stage=c_int, args=Args, rets=Args)


def _buffers(part: ctypes.Structure) -> list[Buffer]:
    found = (part.args[n][0] for n in range(part.size))
    return [Buffer(buffer.data or 0, tuple(buffer.dims[: buffer.rank])) for buffer in found]


def _stream(frame: ctypes.Structure) -> int:
    asked = Stream_Get_Args(sizeof(Stream_Get_Args), None, frame.ctx)
    if frame.api[0].XLA_FFI_Stream_Get(byref(asked)):
        raise RuntimeError("XLA gave no stream")
    return asked.stream or 0


def register(name: str, platform: str, function: Callable[[int, list[Buffer], list[Buffer]], None]) -> None:
    """`function` gets the CUDA stream, the arguments and the results."""

    def handler(address: int) -> int | None:
        frame = CallFrame.from_address(address)
        extension = ctypes.cast(frame.extension_start, POINTER(Metadata_Extension))
        if extension and extension[0].type == _METADATA:
            metadata = extension[0].metadata[0]
            metadata.api_version.major_version, metadata.api_version.minor_version = _VERSION
            metadata.traits = _RECORDABLE
            return None
        try:
            function(_stream(frame), _buffers(frame.args), _buffers(frame.rets))
        except BaseException as failure:  # ctypes would print it and report success
            error = Error_Create_Args(
                sizeof(Error_Create_Args), None, repr(failure).encode(), _INTERNAL_ERROR
            )
            return frame.api[0].XLA_FFI_Error_Create(byref(error))
        return None

    if name not in _alive:
        _alive[name] = _Function(handler)
        # XLA's own name for the platform is in capitals, and JAX translates only "cpu" and "gpu".
        jax.ffi.register_ffi_target(
            name, jax.ffi.pycapsule(_alive[name]), {"cuda": "CUDA"}.get(platform, platform)
        )
