"""What counts as a credential, and the filter that hides one."""

import subprocess
import sys

import pytest

from shelf.support.secrets import is_secret, scrub

TOKEN = "ghp_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, "hunter2")
            for name in ("HF_TOKEN", "WANDB_API_KEY", "GH_PAT", "db_password", "AWS_SECRET_ACCESS_KEY")
        ),
        ("OPENAI_KEY", "a1b2c3d4" * 4),
        ("cmake.define.API_KEY", "hunter2"),
        ("MIRROR", "https://me:hunter2@example.invalid/"),
        ("MIRROR", "https://example.invalid/x?a=1&token=hunter2"),
        ("MIRROR", "https://example.invalid/x?X-Amz-Signature=hunter2"),
        ("CMAKE_ARGS", "-DFAST=1 -DAPI_KEY=hunter2"),
        ("CMAKE_ARGS", "-DTOKEN:STRING=hunter2"),
        ("ARGS", "curl -H 'Authorization: Bearer hunter2'"),
        ("ANY", TOKEN),
    ],
)
def test_credentials(name, value):
    assert is_secret(name, value)
    assert "hunter2" not in scrub(f"{name}={value}") and TOKEN not in scrub(f"{name}={value}")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "4096"),
        ("BYTES_PER_TOKEN", "sixteen"),
        ("EOS_TOKEN", "<|end|>"),
        ("USE_AUTH", "1"),
        ("HF_TOKEN_PATH", "/data/token"),
        ("SORT_KEY", "length"),
        ("PATH", "/usr/bin"),
        ("REPOSITORY", "ssh://git@example.invalid/x.git"),
        ("ARGS", "curl -H 'Authorization: Bearer $MY_TOKEN' --token=$MY_TOKEN"),
        ("CMAKE_ARGS", "-DUSE_HIPKITTENS_GEMM=OFF"),
    ],
)
def test_settings_that_only_resemble_them(name, value):
    assert not is_secret(name, value)


@pytest.mark.parametrize("piece", ["ab12", "a=", "TOKEN=", "/a", "://", "?a", "authorization: ", "sk-", "a_", "A:"])
def test_the_filter_takes_linear_time(piece):
    code = f"from shelf.support.secrets import scrub; scrub({piece!r} * (1_600_000 // {len(piece)}))"
    subprocess.run(["prlimit", "--cpu=30", "--as=1000000000", sys.executable, "-c", code], check=True)
