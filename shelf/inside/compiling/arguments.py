"""Reads and completes a compiler's command line."""

import hashlib
import os
import sys

SOURCES = (".c", ".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".S")
DEVICE_SOURCES = (".cu", ".hip")
COMPILE_ONLY = ("-c", "--compile", "-dc", "--device-c")
# ccache does not know that these options of nvcc's take a value.
_NVCC_VALUED = ("-Xptxas", "--ptxas-options", "-Xnvlink", "--nvlink-options", "-Xcudafe", "-Xfatbin", "--pre-include")
_NVCC_SPELLINGS = {"-G": "--device-debug", "--compile": "-c", "--device-c": "-dc"}
_NVCC_OPTION_FILES = ("--options-file", "-optf")
_VALUED = ("-o", "-MF", "-MT", "-MQ", "--dependency-output", "-include", "--pre-include")
_PROBE_MARKS = ("CMakeTmp", "CMakeScratch", "CompilerId", "conftest", "meson-private", ".mesonpy-")
_RANDOM_FOLDERS = (".mesonpy-", "TryCompile-", "cmTC_")
NATIVE_FLAGS_FOLDER = "native-flags"
_MOST_DISABLED_FEATURES = 12
_MOST_NESTING = 16  # of response files


def is_nvcc(compiler: str) -> bool:
    return compiler.endswith("nvcc")


def option(arguments: list[str], name: str) -> str:
    if name in arguments[:-1]:
        return arguments[arguments.index(name) + 1]
    return ""


def sources_of(arguments: list[str]) -> list[str]:
    sources = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word.endswith(SOURCES) and not word.startswith("-") and before not in _VALUED:
            sources.append(word)
    return sources


def source_of(arguments: list[str]) -> str:
    return next(iter(sources_of(arguments)), "")


def expanded(compiler: str, arguments: list[str], depth: int = 0) -> list[str]:
    """With the words of response files in their place. ninja deletes such a file once it has been used."""
    words: list[str] = []
    remaining = iter(arguments)
    for word in remaining:
        name, _, value = word.partition("=")
        if is_nvcc(compiler) and name in _NVCC_OPTION_FILES:
            files = (value or next(remaining, "")).split(",")
        elif word.startswith("@") and os.path.isfile(word[1:]):
            files = [word[1:]]
        else:
            words.append(word)
            continue
        if depth > _MOST_NESTING:
            raise ValueError("response files name each other")
        for file in files:
            words += expanded(compiler, _words_in(file), depth + 1)
    return words


def _words_in(response_file: str) -> list[str]:
    import shlex

    with open(response_file, errors="surrogateescape") as file:
        reader = shlex.shlex(file, posix=True)
        reader.whitespace_split, reader.commenters = True, ""
        return list(reader)


def respelled(compiler: str, arguments: list[str]) -> list[str]:
    """The same compile, in words that ccache can cache."""
    if not is_nvcc(compiler):
        # Python 3.12 changed the flag that it hands to compilers from -fwrapv to -fno-strict-overflow, which implies
        # it. With one spelling, host code hits across Pythons.
        return ["-fno-strict-overflow" if word == "-fwrapv" else word for word in arguments]
    words: list[str] = []
    for word in arguments:
        if words and words[-1] in _NVCC_VALUED:
            words[-1] += f"={word}"
        else:
            words.append(_NVCC_SPELLINGS.get(word, word))
    return words


def is_probe(arguments: list[str], tree: str) -> bool:
    """A compile whose outcome steers the build, or whose files will be gone."""
    source, output = source_of(arguments), option(arguments, "-o")
    if not source or not output or "CARGO_MANIFEST_DIR" in os.environ:
        return True
    for path in map(os.path.abspath, (".", source, output)):
        if not f"{path}/".startswith(f"{tree}/") or is_of_a_probe(path.removeprefix(tree)):
            return True
    return False


def is_of_a_probe(path: str) -> bool:
    return any(mark in path for mark in _PROBE_MARKS)


def asks_for_native(arguments: list[str]) -> bool:
    """The last -march counts, also among those that nvcc hands on."""
    chosen = {}
    for flag in " ".join(arguments).replace(",", " ").replace("-Xcompiler=", " ").split():
        name, _, value = flag.partition("=")
        chosen[name] = value
    return "native" in (chosen.get("-march"), chosen.get("-mcpu")) or "-xHost" in chosen or "-xhost" in chosen


def has_detected_features(clang_command: str) -> bool:
    """For -march=native, clang lists each feature that this CPU lacks."""
    return clang_command.replace('"', "").count("-target-feature -") > _MOST_DISABLED_FEATURES


def is_device_code(compiler: str, arguments: list[str]) -> bool:
    """For clang, which compiles HIP and CUDA itself."""
    language = option(arguments, "-x")
    for word in arguments:
        if word.startswith("-x") and len(word) > 2:
            language = word[2:]
    if "clang" not in os.path.basename(compiler):
        return False
    return language in ("hip", "cuda") or (not language and source_of(arguments).endswith(DEVICE_SOURCES))


def lasting_name(arguments: list[str], tree: str) -> str:
    """Tells a unit from the others of its build, and is the same in every folder and for every Python."""
    paths = []
    for path in map(os.path.abspath, (source_of(arguments), option(arguments, "-o"))):
        temporary = os.environ.get("TMPDIR", "/tmp") + "/"
        if path.startswith(temporary):
            path = path.removeprefix(temporary).partition("/")[2] or os.path.splitext(path)[1]
        parts = path.removeprefix(tree).split("/")
        paths.append("/".join(part for part in parts if not part.startswith(_RANDOM_FOLDERS)))
    name, minor = " ".join(paths), sys.version_info.minor
    for python in (f"cpython-3{minor}", f"cp3{minor}", f"-3.{minor}", f"python3.{minor}"):
        name = name.replace(python, "")
    return name


def digest(value: object) -> str:
    return hashlib.sha1(ascii(value).encode()).hexdigest()
