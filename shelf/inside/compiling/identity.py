"""Names a compiler by the content of all that it runs for one kind of compile. A build works that out once."""

import fcntl
import marshal
import os

from shelf.inside.compiling.arguments import digest, source_of

# Each takes a value, as the next word or joined to it. All that they do shows in the preprocessed source.
_OF_ONE_UNIT = ("-I", "-D", "-U", "-isystem", "-iquote", "-MF", "-MT", "-MQ", "--dependency-output")
_DEPENDENCIES = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_FOR_ANOTHER_PROGRAM = ("-Xclang", "-Xcompiler", "--compiler-options", "-Xpreprocessor", "-Xassembler", "-mllvm")
_IGNORED_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "MAKEFLAGS", "MFLAGS", "OLDPWD", "_")


def identify(units: str, compiler: str, arguments: list[str]) -> tuple[str, bool]:
    """A digest, which is empty if the compiler does not say what it runs; and whether it compiles for this CPU."""
    flags = _shared_flags(arguments)
    suffix = os.path.splitext(source_of(arguments))[1]
    env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    kind = digest([compiler, flags, suffix, os.getcwd(), sorted(env.items())])
    with open(f"{units}/compilers/{kind}", "a+b") as memo:
        hold(memo.fileno())
        memo.seek(0)
        known = marshal.loads(memo.read() or marshal.dumps(None))
        if known is None or any(version_of(path) != version for path, version in known["files"].items()):
            from shelf.inside.compiling.dry_run import examine

            known = examine(units, compiler, flags, suffix, env)
            memo.truncate(0)
            memo.write(marshal.dumps(known))
    return known["digest"], known["is_native"]


def hold(descriptor: int) -> None:
    """The lock only spares work, and some clusters' file systems have none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        return


def version_of(path: str) -> tuple[int, ...]:
    """A build may replace a tool of its own as it goes."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _shared_flags(arguments: list[str]) -> list[str]:
    flags: list[str] = []
    source, remaining = source_of(arguments), iter(arguments)
    for word in remaining:
        if word in _FOR_ANOTHER_PROGRAM:
            flags += [word, next(remaining, "")]
        elif word in _OF_ONE_UNIT or word == "-o":
            next(remaining, "")
        elif not (word == source or word in _DEPENDENCIES or word.startswith(_OF_ONE_UNIT)):
            flags.append(word)
    return flags
