"""A script: reads mangled names, one a line, and writes each as libstdc++ demangles it, or else an empty line.

It is a process of its own, under limits, because a few hundred bytes can demangle to terabytes.
"""

import ctypes
import resource
import sys

_MEMORY, _SECONDS, _LONGEST = 1 << 30, 30, 64 << 10


def main() -> None:
    for kind, limit in ((resource.RLIMIT_AS, _MEMORY), (resource.RLIMIT_CPU, _SECONDS), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard), hard))
    demangle, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.CDLL(None).free
    demangle.restype, demangle.argtypes = ctypes.c_void_p, [ctypes.c_char_p] * 4
    free.argtypes = [ctypes.c_void_p]
    for line in sys.stdin.buffer:
        pointer = demangle(line.rstrip(b"\n"), None, None, None)
        name = ctypes.string_at(pointer) if pointer else b""
        free(pointer)
        sys.stdout.buffer.write(name + b"\n" if len(name) <= _LONGEST else b"\n")


if __name__ == "__main__":
    main()
