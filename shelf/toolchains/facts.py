"""What a probe found in a toolchain, for one of its interpreters."""

from pydantic import BaseModel, ConfigDict


class _Probed(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class DeviceCompiler(_Probed):
    """nvcc, or the clang under hipcc."""

    folder: str
    programs: list[str]  # all that the folder holds
    drivers: list[str]  # those that compile
    redirect: dict[str, str]  # variables that lead a build to another {folder}, or through a {launcher}
    options: list[str] = []  # those that it has for making the same object twice


class GpuRuntime(_Probed):
    layout: str  # classic, wheels or debian
    root: str
    version: str  # of the release: ROCm 10 holds HIP 7
    build: str  # of HIP or nvcc
    compiler: DeviceCompiler | None = None
    env: dict[str, str] = {}
    prepare: list[list[str]] = []  # commands that a fresh container must run first


class Torch(_Probed):
    version: str  # by its installed metadata
    libraries: str  # its lib folder
    cxx11_abi: bool | None = None
    runtimes: dict[str, str] = {}  # what it was built for: {"rocm": "7.2.26015"}
    loads: list[str] = []  # the sonames that a process holds once it has imported torch
    error: str | None = None  # why it cannot be imported


class Facts(_Probed):
    executable: str
    python: str  # cp312
    python_version: str
    abi: str
    machine: str
    glibc: str
    compiler: str
    named_compilers: dict[str, str]  # the commands that CC and CXX stand for
    runtimes: dict[str, GpuRuntime]
    torch: Torch | None
    distributions: dict[str, str]
    programs: frozenset[str]
    package_folders: list[str]  # on sys.path
    cargo_home: str
    rustup_home: str  # if a build would not find it by itself
    watched: list[str]  # on a host, the probe holds until one of these changes

    @property
    def markers(self) -> dict[str, str]:
        """The values of PEP 508's markers that can differ from this process's own."""
        return {
            "python_version": ".".join(self.python_version.split(".")[:2]),
            "python_full_version": self.python_version,
            "implementation_version": self.python_version,
            "platform_machine": self.machine,
            "platform_system": "Linux",
            "sys_platform": "linux",
        }

    @property
    def versions(self) -> dict[str, str]:
        """Those of python, torch and each GPU runtime, as far as the toolchain has them."""
        versions = {name: runtime.version for name, runtime in self.runtimes.items()}
        versions["python"] = self.python_version
        if self.torch:
            versions["torch"] = self.torch.version
        return versions
