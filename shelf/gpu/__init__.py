"""GPUs of every vendor: arch names, detection, and what belongs to an image rather than to a wheel."""

import logging
import re
from collections.abc import Iterable

from shelf.gpu.amd import Amd
from shelf.gpu.nvidia import Nvidia
from shelf.gpu.vendor import Bundle, Fit, Gpu, Vendor, library_stem, matches, soname_globs
from shelf_index.errors import Refused, UsageError, did_you_mean

__all__ = [
    "AMD",
    "NVIDIA",
    "VENDORS",
    "Bundle",
    "Fit",
    "Gpu",
    "Vendor",
    "best_fit",
    "detect_gpus",
    "image_globs",
    "is_image_distribution",
    "is_image_library",
    "is_image_path",
    "is_torch_library",
    "parse_arch",
    "parse_archs",
    "runs_on",
    "vendor_of",
]

logger = logging.getLogger(__name__)

AMD, NVIDIA = Amd(), Nvidia()
VENDORS: tuple[Vendor, ...] = (AMD, NVIDIA)

# Not libtorch*: libtorchaudio and its like are their own wheels' libraries.
_TORCH_LIBRARIES = ("libtorch", "libtorch_*", "libc10", "libc10[_d]*", "libcaffe2_nvrtc")
_TORCH_DISTRIBUTIONS = ("torch", "triton", "triton-rocm", "triton-xpu", "triton-nightly", "pytorch-triton*")
_LIBRARIES = (*_TORCH_LIBRARIES, *AMD.libraries, *NVIDIA.libraries)
_FOLDERS = ("*/torch/lib/*", *AMD.folders, *NVIDIA.folders)
_DISTRIBUTIONS = (*_TORCH_DISTRIBUTIONS, *AMD.distributions, *NVIDIA.distributions)
_PRODUCTS = {**AMD.products, **NVIDIA.products}
_ARCHS = dict.fromkeys(AMD.archs, AMD) | dict.fromkeys(NVIDIA.archs, NVIDIA)


def parse_arch(text: str) -> str:
    """The canonical name (`gfx950`, `sm90a`) of an arch, a target id, a compute capability or a product."""
    typed = text.strip()
    for vendor in VENDORS:
        if arch := vendor.parse_arch(typed.lower()):
            return arch
    if arch := _PRODUCTS.get(typed.upper().replace("-", "")):
        return arch
    hint = did_you_mean(typed, [*_ARCHS, *_PRODUCTS])
    if not hint.endswith("?"):
        hint = "Name an arch such as gfx950 or sm90, or a GPU such as MI355X or H100"
    raise UsageError(f"Unknown GPU arch {typed!r}", hint)


def parse_archs(texts: Iterable[str]) -> list[str]:
    """The archs in lists with commas, semicolons or spaces, in order and each once."""
    words = re.findall(r"[^,;\s]+", " ".join(texts))
    return list(dict.fromkeys(map(parse_arch, words)))


def vendor_of(arch: str) -> Vendor:
    """The vendor of an arch, even of a detected GPU that is newer than shelf's list."""
    for vendor in VENDORS:
        if re.split(r"\d", arch)[0] == re.split(r"\d", vendor.archs[0])[0]:
            return vendor
    return _ARCHS[parse_arch(arch)]


def detect_gpus() -> list[Gpu]:
    """For work that can go on without a GPU. Where one is needed, `Vendor.detect` raises what this only warns of."""
    gpus = []
    for vendor in VENDORS:
        try:
            gpus += vendor.detect()
        except Refused as error:
            logger.warning("%s", error)
    return gpus


def best_fit(targets: Iterable[str], gpu_arch: str) -> Fit:
    vendor = vendor_of(gpu_arch)
    return max((vendor.fit(target, gpu_arch) for target in targets), default=Fit.NONE)


def runs_on(targets: Iterable[str], gpu_arch: str) -> bool:
    """Whether code for one of `targets` runs on that GPU, if need be through the driver's compiler."""
    return best_fit(targets, gpu_arch) > Fit.NONE


def is_torch_library(soname: str) -> bool:
    return matches(library_stem(soname), _TORCH_LIBRARIES)


def is_image_library(soname: str) -> bool:
    """Whether this is a library of torch or of a GPU runtime, with any version suffix or hash in its name."""
    return matches(library_stem(soname), _LIBRARIES)


def is_image_path(path: object) -> bool:
    return matches(str(path), _FOLDERS)


def image_globs() -> list[str]:
    """Patterns over sonames and resolved paths that say what `is_image_library` and `is_image_path` say."""
    return [*soname_globs(_LIBRARIES), *_FOLDERS]


def is_image_distribution(name: str) -> bool:
    """Whether a public build of this package would displace the image's own."""
    return matches(re.sub(r"[-_.]+", "-", name).lower(), _DISTRIBUTIONS)
