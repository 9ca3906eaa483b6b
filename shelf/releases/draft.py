"""Makes a release from chosen files, and takes it through the gate. Nothing in the store changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from shelf.channels.names import split_channel
from shelf.config.settings import Settings
from shelf.evidence import check
from shelf.evidence.results import SetFinding, Verdict, errors
from shelf.releases import gate, resolution
from shelf.releases.declared import required_recipes
from shelf.releases.dockerfile import fits_env_line
from shelf.releases.target import Target, find_target
from shelf_index.blobs import Upload
from shelf_index.channel import Channel, Entry
from shelf_index.errors import Refused
from shelf_index.names import parse_tag
from shelf_index.notify import Notify
from shelf_index.state.pythons import exact_pythons
from shelf_index.state.records import Release


@dataclass(frozen=True)
class Terms:
    pythons: Sequence[str] = ()
    base: Release | None = None
    dependencies: bool = True
    extras: Sequence[str] = ()  # such as `ops[fused]`, of the set's own wheels
    must_check: bool = False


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
        self.release = release
        self.uploads = list(uploads)
        self.findings: list[str] = []
        self._settings = settings
        self._scratch = scratch
        self._notify = notify
        self._copies: dict[str, Path] = {}

    @property
    def refusal(self) -> Refused | None:
        return (
            Refused("\n  - ".join([f"{self.release.tag} cannot be released:", *self.findings]))
            if self.findings
            else None
        )

    def prove(self, terms: Terms) -> None:
        """Cheap findings come first, and spare the rest."""
        wheels = self.release.wheels
        requirements = {wheel: resolution.requirements_in(wheel, self._metadata(wheel)) for wheel in wheels}
        pythons = terms.pythons or exact_pythons(wheels)
        wanted = resolution.wanted_by_python(requirements, pythons, terms.extras)
        asked = resolution.asked_of(wanted)
        base = terms.base
        # A corrected release (-rN) with the same needs is for the same image, so it keeps its base's dependencies.
        keeps = base and base.resolved_for == asked and parse_tag(base.tag).number == parse_tag(self.release.tag).number
        resolves = terms.dependencies and bool(asked) and not keeps

        self.findings += self._findings(requirements)
        may_pull = terms.must_check or (resolves and not self.findings)
        target = find_target(self._settings, self.channel.name, pythons, may_pull, self._notify)
        self.release = replace(self.release, runtime_env=self._runtime_env(), image=target.image)
        if self.release.allow_untested is None:
            self.findings += gate.untested(wheels, target.image)
        if terms.must_check and not target.environments:
            self.findings.append(f"it cannot be checked: {target.why_not}")
        if self.findings:
            return

        for warning in gate.outranking(wheels):
            self._notify(warning)
        if resolves:
            self._resolve(target, terms, asked)
        elif terms.dependencies:
            self._carry(resolution.carried_from(base, wheels) if asked else [], asked)
        self._check(target, terms)

    def _findings(self, requirements: resolution.Requirements) -> Iterator[str]:
        wheels, toolchain = self.release.wheels, split_channel(self.channel.name)[0]
        yield from gate.yanked(wheels)
        yield from gate.mixed_builds(wheels)
        yield from gate.twin_pythons(wheels)
        if toolchain in self._settings.toolchains:
            required = required_recipes(self._settings, self.channel.name)
            yield from gate.missing_recipes(self.release.files, required, toolchain)
        yield from gate.unmet_requirements(requirements)

    def _runtime_env(self) -> dict[str, str]:
        """The variables that the wheels' recipes declare."""
        variables: dict[str, str] = {}
        for wheel in self.release.wheels:
            upload = self._upload_of(wheel)
            record = upload.build_record if upload else self.channel.build_record(wheel)
            for name, value in (record or {}).get("runtime_env", {}).items():
                if not fits_env_line(name, value):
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
        wheels, tag = self.release.wheels, self.release.tag
        if not target.environments:
            carried = resolution.carried_from(terms.base, wheels)
            kept = f"keeps those of {terms.base.tag}" if terms.base and carried else "carries none"
            self._notify(f"Dependencies cannot be resolved, since {target.why_not}. So {tag} {kept}")
            self._carry(carried, None)
            return
        uploads = resolution.lacking_wheels(
            target.environments, wheels, terms.extras, self._local_copy, self._scratch / "dependencies"
        )
        self.uploads += uploads
        self._carry([upload.entry for upload in uploads], asked)

    def _carry(self, dependencies: Sequence[Entry], asked: tuple[str, ...] | None) -> None:
        self.release = replace(self.release, files=(*self.release.files, *dependencies), resolved_for=asked)

    def _check(self, target: Target, terms: Terms) -> None:
        tag = self.release.tag
        if not target.environments:
            self._notify(f"{tag} is not checked in its image, since {target.why_not}. `shelf check` can do it later")
            return
        if target.lacks:
            self._notify(f"warning: {tag} is not checked for {', '.join(target.lacks)}, which its toolchain lacks")
        verdicts = []
        for environment in target.environments:
            request = check.CheckRequest(tag)
            verdict = check.check_set(
                self._settings, environment, self.release.files, self._local_copy, self._notify, request
            )
            verdicts.append(verdict.excusing(lambda finding: self._is_excused(finding, terms)))
            self._report(verdicts[-1])
        self.release = replace(self.release, check=tuple(verdict.record() for verdict in verdicts))

    def _is_excused(self, finding: SetFinding, terms: Terms) -> bool:
        if finding.wheel.uploaded and finding.wheel.unused is None:
            return True  # nobody could declare its unused binaries when it was published
        if finding.code == "requirement":
            return not terms.dependencies
        # A project that is only for some of the set's Pythons
        return finding.code == "python" and not terms.must_check and len(exact_pythons(self.release.wheels)) > 1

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
