"""Makes a release from chosen files, and takes it through the gate. Nothing in the store changes."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from shelf.channels.names import split_channel
from shelf.channels.payloads import Contents
from shelf.config.settings import Settings
from shelf.evidence import check
from shelf.evidence.results import Verdict, errors
from shelf.evidence.runner import CannotCheck
from shelf.releases import gate, installers, resolution
from shelf.releases.culprits import suspicion_of
from shelf.releases.declared import required_recipes
from shelf.releases.dockerfile import fits_env_line
from shelf.releases.signing import unsigned_among
from shelf.releases.target import Target, find_target
from shelf.releases.waivers import Waivers
from shelf.signing.files import believed_record
from shelf.signing.results import with_believed_results
from shelf.support.secrets import is_secret
from shelf_index.blobs import Upload
from shelf_index.channel import Channel, ChannelState, Entry
from shelf_index.errors import Refused
from shelf_index.names import parse_tag
from shelf_index.notify import Notify
from shelf_index.state.evidence import merged
from shelf_index.state.pythons import exact_pythons, fits
from shelf_index.state.records import Release
from shelf_index.state.verdict import failed_load
from shelf_index.stores.base import REQUESTS_IN_FLIGHT


@dataclass(frozen=True)
class Terms:
    pythons: Sequence[str] = ()
    base: Release | None = None
    dependencies: bool = True
    extras: Sequence[str] = ()  # such as `ops[fused]`, of the set's own wheels
    whole_for_each_python: bool = False
    waivers: Waivers = field(default_factory=Waivers)


class Draft:
    """`scratch` holds the files of `uploads`, so it must last until the release is stored."""

    def __init__(
        self,
        settings: Settings,
        channel: Channel,
        release: Release,
        uploads: Sequence[Upload],
        scratch: Path,
        notify: Notify,
    ) -> None:
        self.channel = channel
        state = channel.read()
        entries = list(dict.fromkeys([*release.files, *(upload.entry for upload in uploads)]))
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            known = dict(zip(entries, pool.map(partial(_with_known_results, channel, state), entries), strict=True))
        self.release = replace(release, files=tuple(known[entry] for entry in release.files))
        self.uploads = [dataclasses.replace(upload, entry=known[upload.entry]) for upload in uploads]
        self.findings: list[str] = []
        self._settings = settings
        self._scratch = scratch
        self._notify = notify
        self._copies: dict[str, Path] = {}

    @property
    def refusal(self) -> Refused | None:
        return gate.refusal(f"{self.release.tag} cannot be released", self.findings) if self.findings else None

    def prove(self, terms: Terms) -> None:
        """Cheap findings come first, and spare the rest."""
        stored = [entry for entry in self.release.files if not self._upload_of(entry)]
        self.findings += unsigned_among(self.channel, stored)
        if self.findings:
            return
        wheels = self.release.wheels
        requirements = {wheel: resolution.requirements_in(wheel, self._metadata(wheel)) for wheel in wheels}
        pythons = terms.pythons or exact_pythons(wheels)
        wanted = resolution.wanted_by_python(requirements, pythons, terms.extras)
        asked = resolution.asked_of(wanted)
        base = terms.base
        # A corrected release (-rN) with the same needs is for the same image, so it keeps its base's dependencies.
        keeps = base and base.resolved_for == asked and parse_tag(base.tag).number == parse_tag(self.release.tag).number
        resolves = terms.dependencies and bool(asked) and not keeps

        waivers = terms.waivers
        self.findings += self._findings(requirements)
        self._judge_suspects(waivers)
        may_pull = bool(wheels) and not self.findings and (resolves or waivers.unchecked is None)
        target = find_target(self._settings, self.channel.name, pythons, may_pull, self._notify)
        self.release = replace(self.release, runtime_env=self._runtime_env(), image=target.image)
        self._judge_tests(waivers)
        if not target.needs_pull or waivers.unchecked:  # else other findings have spared the pull
            self._judge_target(target, waivers, resolves)
        if self.findings:
            return

        if resolves:
            self._resolve(target, terms, asked)
        elif terms.dependencies:
            self._carry(resolution.carried_from(base, wheels) if asked else [], asked)
        self._judge_dependencies()
        if not self.findings:
            self._check(target, terms)

    def _findings(self, requirements: resolution.Requirements) -> Iterator[str]:
        wheels, toolchain = self.release.wheels, split_channel(self.channel.name)[0]
        yield from gate.yanked(self._contents(), wheels)
        yield from installers.outranking(wheels)
        yield from installers.clashes(self._contents(), wheels)
        yield from gate.mixed_builds(wheels)
        yield from gate.twin_pythons(wheels)
        if toolchain in self._settings.toolchains:
            required = required_recipes(self._settings, self.channel.name)
            yield from gate.missing_recipes(self.release.files, required, toolchain)
        yield from gate.unmet_requirements(requirements)

    def _judge_suspects(self, waivers: Waivers) -> None:
        suspicion = suspicion_of(self._contents(), self.release.wheels, waivers.sound)
        self.findings += suspicion.findings
        self.release = replace(self.release, sound=suspicion.sound)
        for warning in suspicion.warnings:
            self._notify(warning)

    def _judge_tests(self, waivers: Waivers) -> None:
        wheels, image = self.release.wheels, self.release.image
        findings, reasons = gate.failures(wheels, image, waivers.failed)
        self.findings += findings
        if waivers.untested is None:
            self.findings += gate.not_run(wheels, image)
        self.release = replace(self.release, allow_untested=waivers.untested, allow_failed=reasons)

    def _judge_target(self, target: Target, waivers: Waivers, resolves: bool) -> None:
        if not target.why_not or not self.release.wheels:
            return
        self._go_unchecked(target.why_not, waivers)
        if resolves:
            self.findings.append(f"its dependencies cannot be resolved, since {target.why_not}: pass --no-deps")

    def _go_unchecked(self, why: str, waivers: Waivers) -> None:
        if waivers.unchecked is None:
            self.findings.append(
                f"it cannot be checked in its image, since {why}\n"
                "    Run this in the project's folder, where its toolchain works, or pass --unchecked REASON"
            )
        for wheel in self.release.wheels:
            for line in failed_load(self.release, wheel):
                self.findings.append(f"{line}\n    Only a check in the image can clear that")
        self.release = replace(self.release, unchecked=waivers.unchecked)

    def _judge_dependencies(self) -> None:
        if dependencies := [entry for entry in self.release.files if entry.kind == "dependency"]:
            self.findings += gate.yanked(self._contents(), dependencies)
            self.findings += installers.clashes(self._contents(), self.release.installable)

    def _contents(self) -> Contents:
        return Contents(self.channel, self.uploads)

    def _runtime_env(self) -> dict[str, str]:
        """The variables that the wheels' recipes declare."""
        variables: dict[str, str] = {}
        for wheel in self.release.wheels:
            upload = self._upload_of(wheel)
            record = upload.build_record if upload else believed_record(self.channel, wheel)
            for name, value in (record or {}).get("runtime_env", {}).items():
                if is_secret(name, value):
                    self.findings.append(
                        f"{wheel.filename} holds a credential in runtime.env.{name}: revoke it, and build without it"
                    )
                elif not fits_env_line(name, value):
                    self.findings.append(
                        f"{wheel.filename} declares the variable {name!r}, which no Dockerfile can hold"
                    )
                elif variables.setdefault(name, value) != value:
                    self.findings.append(
                        f"{wheel.filename} needs {name}={value} at run time, and another wheel {variables[name]}: "
                        "build them with the same options"
                    )
        return dict(sorted(variables.items()))

    def _resolve(self, target: Target, terms: Terms, asked: tuple[str, ...]) -> None:
        wheels = self.release.wheels
        uploads = resolution.lacking_wheels(
            target.environments, wheels, terms.extras, self._local_copy, self._scratch / "dependencies"
        )
        self.uploads += uploads
        self._carry([upload.entry for upload in uploads], asked)

    def _carry(self, dependencies: Sequence[Entry], asked: tuple[str, ...]) -> None:
        self.release = replace(self.release, files=(*self.release.files, *dependencies), resolved_for=asked)

    def _check(self, target: Target, terms: Terms) -> None:
        checks = []
        for environment in target.environments:
            request = check.CheckRequest(self.release.tag)
            files = self._files_for(environment.facts.python, terms)
            try:
                verdict = check.check_set(self._settings, environment, files, self._local_copy, self._notify, request)
            except CannotCheck as error:
                self._go_unchecked(error.message, terms.waivers)
                continue
            if not terms.dependencies:
                verdict = verdict.excusing(lambda finding: finding.code == "requirement")
            self._report(verdict)
            checks.append(verdict.record())
        self.release = replace(self.release, check=tuple(checks) or None)

    def _files_for(self, python: str, terms: Terms) -> Sequence[Entry]:
        """A set that is put together by hand can hold a project for only some of its Pythons."""
        if terms.whole_for_each_python or len(exact_pythons(self.release.wheels)) < 2:
            return self.release.files
        return [entry for entry in self.release.installable if fits(entry, python)]

    def _report(self, verdict: Verdict) -> None:
        for finding in verdict.findings:
            if finding.severity == "warning":
                self._notify(f"warning: {finding}")
        for wheel, cure in verdict.cures.items():
            own = [str(finding) for finding in errors(verdict.findings) if finding.wheel == wheel]
            if own:
                self.findings += [*own[:-1], f"{own[-1]}\n    {cure}"]
        self.findings = list(dict.fromkeys(self.findings))

    def _upload_of(self, entry: Entry) -> Upload | None:
        return next((upload for upload in self.uploads if upload.entry == entry), None)

    def _metadata(self, wheel: Entry) -> bytes:
        upload = self._upload_of(wheel)
        return upload.metadata if upload and upload.metadata else self.channel.metadata(wheel)

    def _local_copy(self, entry: Entry) -> Path:
        if upload := self._upload_of(entry):
            return upload.path
        if entry.sha256 not in self._copies:
            self._copies[entry.sha256] = self.channel.download(entry, self._scratch)
        return self._copies[entry.sha256]


def _with_known_results(channel: Channel, state: ChannelState, entry: Entry) -> Entry:
    """The same bytes have the same test results, by whichever way they come."""
    known = state.up_to_date(entry).evidence
    if known != entry.evidence:
        entry = replace(entry, evidence=merged(entry.evidence, known))
    return with_believed_results(channel, entry)
