"""A build back end for tests: runs build.sh, and packs what it left in out/ as a wheel."""

import base64
import hashlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    python = f"cp3{sys.version_info.minor}"
    name, tag = Path("NAME").read_text(), os.environ.get("TAG", f"{python}-{python}-linux_x86_64")
    Path("out").mkdir(exist_ok=True)
    subprocess.run(["sh", "-e", "build.sh"], check=True, env={**os.environ, "SETTINGS": repr(config_settings)})
    files = {str(path.relative_to("out")): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    info = f"{name}-1.0.dist-info"
    requires = f"Requires-Dist: {os.environ['REQUIRES']}\n" if "REQUIRES" in os.environ else ""
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}".encode()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    rows = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()
    filename = f"{name}-1.0-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, filename), "w") as wheel:
        for path, data in files.items():
            member = zipfile.ZipInfo(path)
            member.external_attr = (Path("out", path).stat().st_mode if Path("out", path).exists() else 0o644) << 16
            wheel.writestr(member, data)
    return filename


def _digest(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
