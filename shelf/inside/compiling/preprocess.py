"""preprocess COMPILER ARGS...: preprocesses for ccache, which finds an object by the hash of this output.

The output is a digest of more than a plain run shows. It covers the bytes of each file that was read, since columns and
checksums in an object depend on white space and comments. And it covers every pass, of which `nvcc -E` shows just one.
"""

import codecs
import hashlib
import os
import sys

from shelf.inside.compiling.arguments import is_device_code, is_nvcc, option
from shelf.inside.compiling.files import FILE_TIME, USUAL_PATH, content_digest

_ONE_SIDE = ("-device-only", "-host-only")
_FILE_BEGINS = b'# 1 "'


def main() -> int:
    compiler, *arguments = sys.argv[1:]
    output = option(arguments, "-o")
    if output:
        del arguments[arguments.index("-o") : arguments.index("-o") + 2]
    if is_nvcc(compiler):
        text, has_times = _nvcc_passes(compiler, arguments)
    elif is_device_code(compiler, arguments) and not any(word.endswith(_ONE_SIDE) for word in arguments):
        text, has_times = _clang_passes(compiler, arguments), False
    else:
        text, has_times = _printed_by([compiler, *arguments]), False
    if text is None:
        return 1  # ccache then compiles without the cache
    names = _files_read(text)
    with open(output or sys.stdout.fileno(), "wb") as file:
        # ccache must still learn which files were read, and see a directive that embeds one, which it refuses.
        file.write(text if b"incbin" in text else b"".join(_FILE_BEGINS + name + b'"\n' for name in names))
        file.write(f'\n#pragma shelf "{_digest_of_text(text)} {_digest_of_files(names, has_times)}"\n'.encode())
    return 0


def _digest_of_text(text: bytes) -> str:
    """Line markers name files, which may lie in a tree whose path differs from one builder to the next."""
    tree, usual = os.fsencode(os.environ["CCACHE_BASEDIR"]), os.fsencode(os.environ[USUAL_PATH])
    if tree != usual:
        lines = text.split(b"\n")
        text = b"\n".join(line.replace(tree, usual) if line.startswith(b"# ") else line for line in lines)
    return hashlib.sha256(text).hexdigest()


def _files_read(text: bytes) -> list[bytes]:
    """As line markers spell them."""
    names = set()
    start = text.find(_FILE_BEGINS)
    while start >= 0:
        start += len(_FILE_BEGINS)
        names.add(text[start : text.find(b"\n", start)].rpartition(b'"')[0])
        start = text.find(_FILE_BEGINS, start)
    return sorted(names)


def _digest_of_files(names: list[bytes], has_times: bool) -> str:
    digest = hashlib.sha256()
    for name in names:
        try:
            path = codecs.escape_decode(name)[0]
            digest.update(content_digest(path).encode())
            if has_times:
                digest.update(b"%d" % _leveled_time(path))
        except (OSError, ValueError):  # <built-in>, or a name from a #line
            continue
    return digest.hexdigest()


def _leveled_time(path: bytes) -> int:
    """nvcc's line information holds each file's time. The build's own files are given a fixed one."""
    if os.fsdecode(os.path.realpath(path)).startswith(os.environ["CCACHE_BASEDIR"] + "/"):
        os.utime(path, (FILE_TIME, FILE_TIME))
    return int(os.stat(path).st_mtime)


def _printed_by(argv: list[str]) -> bytes | None:
    reading, writing = os.pipe()
    child = os.posix_spawnp(argv[0], argv, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, writing, 1)])
    os.close(writing)
    with open(reading, "rb") as pipe:
        text = pipe.read()
    return None if os.waitpid(child, 0)[1] else text


def _clang_passes(clang: str, arguments: list[str]) -> bytes | None:
    """Asked for one side at a time, clang starts neither a second process nor its bundler."""
    text = b""
    for side in ("--cuda-device-only", "--cuda-host-only"):
        printed = _printed_by([clang, *arguments, side, "-Qunused-arguments"])
        if printed is None:
            return None
        text += printed
    return text


def _nvcc_passes(nvcc: str, arguments: list[str]) -> tuple[bytes | None, bool]:
    """And whether the unit gets line information."""
    import re
    import tempfile

    from shelf.inside.compiling.dry_run import ASSIGNMENT, nvcc_steps

    with tempfile.TemporaryDirectory() as scratch:
        words = [word for word in arguments if word != "-E"]
        steps = nvcc_steps(nvcc, [*words, "-c", "-o", f"{scratch}/unit.o"], dict(os.environ))
        variables, text = [], b""
        for step in steps:
            if ASSIGNMENT.fullmatch(step):
                variables.append(step)
            elif " -E " in step:
                # A thread's step ends in redirections, and may have been cut by another's.
                command = re.fullmatch(r'(.*) -o "[^"]+" *', step)
                # nvcc itself hands these lines to a shell.
                printed = _printed_by(["env", *variables, "sh", "-c", command[1]]) if command else None
                if printed is None:
                    return None, False
                text += printed
    has_lines = any(re.search(r"(cicc|ptxas)\S* .*(generate-line-info| -g )", step) for step in steps)
    return text or None, has_lines
