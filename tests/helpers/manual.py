"""Follows a page of the docs as its reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FAILING = re.compile(r"^(.+?) +# exits (\d)$", re.MULTILINE)
BLOCK = re.compile(r"(?:as `(?P<file>[^`]+)`:\n\n)?^```(?P<language>\w+)\n(?P<body>.*?)^```", re.MULTILINE | re.DOTALL)


def follow(page, replacing=None):
    """Saves each file that the page shows, runs each `sh` block, and looks for each `text` block in its output.

    A command that is meant to fail says so, as in `shelf bump demo   # exits 1`.
    """
    text = (ROOT / "docs" / page).read_text()
    text = FAILING.sub(r"status=0; \1 || status=$?; test $status = \2", text)
    for sample, real in (replacing or {}).items():
        text = text.replace(sample, real)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for block in BLOCK.finditer(text):
        body = block["body"]
        if block["file"]:
            Path(block["file"]).parent.mkdir(parents=True, exist_ok=True)
            Path(block["file"]).write_text(body)
        elif block["language"] == "sh":
            done = subprocess.run(["bash", "-ec", body], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            printed = done.stdout.decode()
            assert done.returncode == 0, f"{body}\n{printed}"
        else:
            assert block["language"] == "text", f"nothing says what to do with:\n{body}"
            for line in body.splitlines():
                assert line in printed, printed
