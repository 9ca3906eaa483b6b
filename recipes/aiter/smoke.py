"""The prebuilt modules load, two operations agree with torch, and nothing is compiled on first use."""

import contextlib
import ctypes
import importlib
import importlib.metadata
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import torch

NEEDED_BY_THE_IMPORT = ("module_aiter_core", "module_aiter_enum")  # a version has one of them


def load():
    files = importlib.metadata.files("amd-aiter")
    modules = {file.stem: file.locate() for file in files if file.match("aiter/jit/*.so")}
    config = next(file for file in files if file.match("aiter/jit/optCompilerConfig.json"))
    for name in json.loads(config.read_text()).keys() & NEEDED_BY_THE_IMPORT:
        assert name in modules, f"`import aiter` would compile {name}, which the wheel lacks"
    assert modules, "the wheel holds no prebuilt module"

    env = {}
    if not torch.cuda.is_available():  # aiter would ask the GPU for its arch, and import what needs one
        arch = next(file.parts[2] for file in files if str(file).startswith("aiter_meta/hsa/gfx"))
        env = {"GPU_ARCHS": arch, "AITER_AOT_IMPORT": "1"}
    with _without_compiles(), mock.patch.dict(os.environ, env):
        core = importlib.import_module("aiter.jit.core")
        for name, path in modules.items():
            if hasattr(ctypes.CDLL(str(path)), f"PyInit_{name}"):  # the others are called through ctypes
                core.get_module(name)  # where this finds nothing, a first use compiles
    print(f"loaded {len(modules)} modules")


def gpu_test():
    torch.manual_seed(0)
    # With other shapes, aiter hands the work to torch.
    inputs = torch.randn(1024, 1024, device="cuda", dtype=torch.float16)
    with _without_compiles():
        import aiter

        for ours, theirs in ((aiter.sigmoid, torch.sigmoid), (aiter.tanh, torch.tanh)):
            torch.testing.assert_close(ours(inputs).float(), theirs(inputs.float()), atol=2e-3, rtol=2e-3)


@contextlib.contextmanager
def _without_compiles():
    """aiter compiles through ninja or make, so these note where they were to run, and fail."""
    with tempfile.TemporaryDirectory() as folder:
        notes = Path(folder, "notes")
        for name in ("ninja", "make"):
            tool = Path(folder, name)
            tool.write_text('#!/bin/sh\n[ "$1" = --version ] && exit\npwd >>"${0%/*}/notes"\nexit 1\n')
            tool.chmod(0o755)
        try:
            with mock.patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"):
                yield
        finally:
            assert not notes.exists(), f"aiter compiles on first use, in {', '.join(notes.read_text().splitlines())}"
