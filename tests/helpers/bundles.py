"""Offload bundles in layouts that the rig's clang does not write."""

import struct
import zlib

import zstandard


def plain_bundle(entries):
    """`entries` maps ids to code."""
    offset = 32 + sum(24 + len(name) for name in entries)
    table = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    for name, code in entries.items():
        table += struct.pack("<QQQ", offset, len(code), len(name)) + name.encode()
        offset += len(code)
    return table + b"".join(entries.values())


def compressed_bundle(plain, version, method):
    packed = zlib.compress(plain) if method == "zlib" else zstandard.compress(plain)
    sizes = {1: ("<I", []), 2: ("<II", [24 + len(packed)]), 3: ("<QQ", [32 + len(packed)])}[version]
    header = b"CCOB" + struct.pack("<HH", version, method == "zstd") + struct.pack(sizes[0], *sizes[1], len(plain))
    return header + bytes(8) + packed
