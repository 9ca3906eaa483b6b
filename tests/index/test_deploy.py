"""The examples in index/deploy, on real MinIO and nginx. VPC endpoints and CloudFront cannot be had here."""

import json
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import boto3
import pytest
from botocore.validate import validate_parameters

from shelf_index.errors import StoreError
from shelf_index.stores import open_location
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, built_wheel, publish_build
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import LOOPBACK, daemon, free_port

DEPLOY = Path(__file__).parents[2] / "index/deploy"
TAG = f"{CHANNEL}-v1.0"


def example(name, bucket):
    return (DEPLOY / name).read_text().replace(":::wheels", f":::{bucket.bucket}")


def status(url):
    try:
        with urlopen(url) as reply:
            return reply.status
    except HTTPError as error:
        return error.code
    except URLError:
        return None


def test_the_read_policy(shelf, bucket, minio):
    publish_build(bucket)
    bucket.write("_private/tokens.json", b"secret")
    policy = example("read-policy-addresses.json", bucket)
    paths = [f"{CHANNEL}/simple/apex/", f"{CHANNEL}/simple/unknown/", "_private/tokens.json"]

    minio.client.put_bucket_policy(Bucket=bucket.bucket, Policy=policy)
    assert [status(f"{bucket.url}/{path}") for path in paths] == [403, 403, 403]
    minio.client.put_bucket_policy(Bucket=bucket.bucket, Policy=policy.replace("203.0.113.0/24", f"{LOOPBACK}/32"))
    assert [status(f"{bucket.url}/{path}") for path in paths] == [200, 404, 403]


def test_the_read_policies_differ_only_in_who_may_read():
    vpc, addresses = (json.loads((DEPLOY / f"read-policy-{who}.json").read_text()) for who in ("vpc", "addresses"))
    for ours, theirs in zip(vpc["Statement"][:2], addresses["Statement"][:2], strict=True):
        assert ours["Condition"]["StringEquals"].pop("aws:SourceVpce")
        assert theirs["Condition"].pop("IpAddress")
    assert vpc == addresses


def test_a_403_for_an_unknown_name_stops_uv_but_not_pip(shelf, bucket, minio):
    """Which is why the read policy allows listing."""
    shelf("publish", make_wheel(".", "elsewhere"), "-c", CHANNEL, "--store", "other")
    other = shelf("url", CHANNEL, "--store", "other").out.strip()
    indexes = "--index-url", other, "--extra-index-url", f"{bucket.url}/{CHANNEL}/simple/", "elsewhere"
    Venv(Path("first"), "uv").install(*indexes)
    minio.client.delete_bucket_policy(Bucket=bucket.bucket)
    assert "403" in Venv(Path("second"), "uv").install(*indexes, succeeds=False)
    Venv(Path("third"), "pip").install(*indexes)


def test_the_publisher_and_collector_policies(shelf, bucket, minio, monkeypatch):
    minio.client.delete_bucket_policy(Bucket=bucket.bucket)
    bucket.write("_private/tokens.json", b"{}")
    sts = boto3.Session().client("sts", endpoint_url=minio.endpoint)

    def act_as(*names):
        statements = [
            item for name in names for item in json.loads(example(f"{name}-policy.json", bucket))["Statement"]
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        role = sts.assume_role(RoleArn="arn:minio:iam:::role/unused", RoleSessionName="test", Policy=policy)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", role["Credentials"]["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", role["Credentials"]["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", role["Credentials"]["SessionToken"])

    act_as("publisher")
    shelf("publish", *(built_wheel(version=version) for version in "12"), "-c", CHANNEL)
    shelf("release", "create", UNCHECKED, TAG)
    assert [info.key for info in bucket.walk("_private/")] == ["_private/tokens.json"]
    with pytest.raises(StoreError, match="denied"):
        open_location(bucket.location).read("_private/tokens.json")
    assert "denied" in shelf("gc", "--keep", 1, "--delete", code=4).err
    act_as("publisher", "collector")
    assert len(shelf("gc", "--keep", 1, "--delete", "--json").json["files"]) == 1


def test_the_lifecycle_rules_are_accepted(bucket, minio):
    """MinIO clears abandoned uploads by itself and rejects that rule, which is checked against AWS's API model."""
    rules = json.loads(example("lifecycle.json", bucket))
    validate_parameters(rules, minio.client.meta.service_model.shape_for("BucketLifecycleConfiguration"))
    assert rules["Rules"].pop(0)["AbortIncompleteMultipartUpload"]
    minio.client.put_bucket_lifecycle_configuration(Bucket=bucket.bucket, LifecycleConfiguration=rules)
    stored = minio.client.get_bucket_lifecycle_configuration(Bucket=bucket.bucket)["Rules"]
    assert [rule["ID"] for rule in stored] == [rule["ID"] for rule in rules["Rules"]]


def test_nginx_serves_a_folder_and_hides_what_is_private(shelf, folder, nginx, tmp_path):
    wheel = publish_build(folder, version="1.0+lab")
    folder.write("_private/tokens.json", b"secret")
    address = f"{LOOPBACK}:{free_port()}"
    site = (DEPLOY / "nginx.conf").read_text().replace("8080", address).replace("/srv/shelf", f'"{folder.root}"')
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {scratch}\n{site} }}"
    Path("nginx.conf").write_text(config)
    options = "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"
    with daemon(nginx, *options, log=tmp_path / "log", ready=lambda: status(f"http://{address}/") == 200):
        venv = Venv(Path("venv"), "uv")
        venv.install("--index-url", f"http://{address}/{CHANNEL}/simple/", "apex")
        assert venv.versions() == {"apex": "1.0+lab"}
        for path, caching in {wheel.path(CHANNEL): "immutable", f"{CHANNEL}/simple/": "no-cache"}.items():
            with urlopen(f"http://{address}/{path}") as reply:
                assert caching in reply.headers["Cache-Control"]
        assert {status(f"http://{address}/{path}") for path in ("_private/tokens.json", ".lock", ".uploads/")} == {404}
