"""Builds a Dockerfile with podman."""

import tempfile
import uuid
from pathlib import Path

from tests.rig.cache import run
from tests.rig.podman import podman


def output_of_building(dockerfile):
    """The lines that the build prints. The image is removed."""
    image = f"localhost/shelf-test-{uuid.uuid4().hex}"
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(dockerfile)
        output = run(podman(), "build", "--pull=never", "--network=host", "--layers=false", "--tag", image, context)
    run(podman(), "rmi", "--no-prune", image)
    return output.splitlines()
