"""Will the wheel's kernels run on the arch?"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from shelf.gpu import VENDORS, Bundle, Fit, Vendor, best_fit, runs_on, vendor_of
from shelf.wheels.checks.contents import matching_members, missing_file
from shelf.wheels.libraries import is_among
from shelf.wheels.report import Binary, Finding, WheelReport, processors

_VARIANT = re.compile(r"gfx[0-9a-f]+|\d+[af]?")


def vendors_of(binary: Binary) -> set[Vendor]:
    """Whose kernels it holds; or, if it has none, whose libraries it needs."""
    runtimes = {bundle.runtime for bundle in binary.code}
    by_kernels = {vendor for vendor in VENDORS if vendor.runtime in runtimes}
    return by_kernels or {vendor for vendor in VENDORS if any(map(vendor.owns_library, binary.needed))}


def check_device_code(report: WheelReport, arch: str, unused: Sequence[str] = ()) -> Iterator[Finding]:
    vendor = vendor_of(arch)
    owners = [(binary, vendors) for binary in report.binaries if (vendors := vendors_of(binary))]
    ours = [binary for binary, vendors in owners if vendor in vendors]
    if others := [(binary, vendors) for binary, vendors in owners if vendor not in vendors]:
        undeclared = [(binary, vendors) for binary, vendors in others if not is_among(binary.path, unused)]
        yield _other_vendor(arch, undeclared or others, is_harmless=bool(ours) or not undeclared)
    used = [binary for binary in ours if not is_among(binary.path, unused)]
    served = {_without_variant(binary.path) for binary in used if _has_finished_code(binary, arch)}
    for binary in ours:
        if binary.machine:
            yield from _check_bundles(binary, arch, has_alternative=_without_variant(binary.path) in served)
            yield from _check_embedded(binary, ours, arch)
    yield from _check_loose_code([binary for binary in ours if not binary.machine], arch)
    yield from _check_own_targets(used, arch)
    for binary in report.binaries:
        if binary.external_code:
            message = "its kernels were split off into .kpack files, whose targets shelf cannot read"
            yield Finding("external-kernels", message, binary.path, "warning")


def check_expected_kernels(report: WheelReport, arch: str, patterns: Iterable[str]) -> Iterator[Finding]:
    binaries = {binary.path: binary for binary in report.binaries}
    has_packs = any(name.endswith(".kpack") for name in report.members)
    for pattern in patterns:
        names = matching_members(report, pattern)
        if not names:
            yield missing_file(pattern)
        for binary in (binaries.get(name) or Binary(name) for name in names):
            if _code_for(binary, arch):
                yield from _check_bundles(binary, arch, has_alternative=_has_finished_code(binary, arch))
                yield from _check_embedded(binary, [binary], arch)
            elif binary.external_code and not has_packs:
                yield Finding("missing-kernels", "its kernels are in .kpack files that the wheel lacks", binary.path)
            elif not binary.external_code and not binary.damage:
                holds = f"only {', '.join(binary.targets)}" if binary.code else "none"
                yield Finding("missing-kernels", f"must hold kernels for {arch}, but holds {holds}", binary.path)


def _other_vendor(arch: str, others: Sequence[tuple[Binary, set[Vendor]]], is_harmless: bool) -> Finding:
    titles = " and ".join(sorted({vendor.title for _, vendors in others for vendor in vendors}))
    first = others[0][0]
    if is_harmless:
        message = f"{len(others)} of its binaries are for {titles} and are not judged, such as {first.path}"
        return Finding("other-vendor", message, severity="warning")
    linked = [name for name in first.needed if any(vendor.owns_library(name) for vendor in others[0][1])]
    evidence = f"{first.path} holds {', '.join(first.targets)}" if first.code else f"{first.path} links {linked[0]}"
    return Finding("wrong-vendor", f"it is built for {titles} ({evidence}), but {arch} needs {vendor_of(arch).title}")


def _code_for(binary: Binary, arch: str) -> list[Bundle]:
    runtime = vendor_of(arch).runtime
    return [bundle for bundle in binary.code if bundle.runtime == runtime]


def _has_finished_code(binary: Binary, arch: str) -> bool:
    return any(best_fit(bundle.targets, arch) > Fit.JIT for bundle in set(_code_for(binary, arch)))


def _without_variant(path: str) -> str:
    """The same for the files among which a package picks, such as ops_sm80.so and ops_sm90.so."""
    return _VARIANT.sub("", path)


def _check_bundles(binary: Binary, arch: str, has_alternative: bool) -> Iterator[Finding]:
    """Each source file's kernels are looked up on their own, so each bundle must cover the arch.

    With finished code beside it, a bundle that needs JIT may be an older GPU's, which is never run on this one.
    """
    counts = Counter(bundle for bundle in _code_for(binary, arch) if not bundle.embedded)
    fits = {bundle: best_fit(bundle.targets, arch) for bundle in counts}
    for fit in sorted(set(fits.values()) - {Fit.NATIVE}):
        bundles = [bundle for bundle in counts if fits[bundle] == fit]
        affected = sum(counts[bundle] for bundle in bundles)
        where = "" if affected == counts.total() else f" in {affected} of its {counts.total()} bundles"
        finding = _poor_fit(fit, f"{arch}{where}", bundles, binary.path, arch)
        yield replace(finding, severity="warning") if fit == Fit.JIT and has_alternative else finding


def _check_embedded(binary: Binary, all_ours: Sequence[Binary], arch: str) -> Iterator[Finding]:
    """Such code is often a fast path for one arch. It is a fault only where nothing else serves this one."""
    bundles = [bundle for bundle in _code_for(binary, arch) if bundle.embedded]
    if bundles and (fit := best_fit(bundles[0].targets, arch)) != Fit.NATIVE:
        finding = _poor_fit(fit, f"{arch} among the code objects in its data", bundles, binary.path, arch)
        is_served = any(best_fit(other.targets, arch) > fit for other in all_ours)
        yield replace(finding, severity="warning") if is_served else finding


def _check_own_targets(binaries: Sequence[Binary], arch: str) -> Iterator[Finding]:
    wanted = vendor_of(arch).own_targets(arch)
    bundles = [bundle for binary in binaries for bundle in _code_for(binary, arch)]
    targets = processors(bundles)
    if wanted and runs_on(targets, arch) and not set(wanted).intersection(targets):
        message = f"it has no kernels for {arch} itself, only for {', '.join(targets)}; build with {wanted[0]}"
        yield Finding("wrong-arch", f"{message}, or take the channel without the suffix")


def _check_loose_code(files: Sequence[Binary], arch: str) -> Iterator[Finding]:
    """Code objects in files of their own come one for each arch, and the package picks among them."""
    bundles = [bundle for file in files for bundle in _code_for(file, arch)]
    fit = best_fit({target for bundle in bundles for target in bundle.targets}, arch)
    if bundles and fit != Fit.NATIVE:
        where = f", nor have the {len(files) - 1} other code objects" if files[1:] else ""
        yield _poor_fit(fit, f"{arch}{where}", bundles, files[0].path, arch)


def _poor_fit(fit: Fit, wanted: str, bundles: Sequence[Bundle], path: str, arch: str) -> Finding:
    targets = ", ".join(sorted({target for bundle in bundles for target in bundle.targets})) or "no target"
    if fit == Fit.NONE:
        return Finding("wrong-arch", f"has no kernels for {wanted}, only for {targets}", path)
    if fit == Fit.JIT:
        return Finding("needs-jit", f"has no finished kernels for {wanted}, and needs JIT: it holds {targets}", path)
    return Finding("needs-mode", f"runs only {vendor_of(arch).special_mode} on {wanted}", path, "warning")
