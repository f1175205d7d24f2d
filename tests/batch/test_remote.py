"""Inputs and outputs on an S3-compatible server on 127.0.0.1."""

import json
import os
import subprocess
import sys
import uuid

import numpy as np
import pytest

from tests.batch.support import (
    CHECKOUT,
    encoded,
    expected_map,
    files_in,
    finish,
    make_parquet,
    make_tar,
    pixels_of,
    read_tar,
    start,
)

pytest.importorskip("s3fs")
pytest.importorskip("moto")
boto3 = pytest.importorskip("boto3")

SERVER = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable(logging.INFO)
server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def client():
    """A client that shares no code with fsspec's, and an environment that points to its server."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        command = [sys.executable, "-c", SERVER]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            patch.setenv("FSSPEC_S3_ENDPOINT_URL", endpoint)
            client = boto3.client("s3", endpoint_url=endpoint)
            yield client
            client.close()
            server.kill()


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix):
        listing = self.client.list_objects_v2(Bucket=self.name, Prefix=prefix)
        return [entry["Key"] for entry in listing.get("Contents", [])]


@pytest.fixture
def bucket(client):
    return Bucket(client)


def command(*arguments, status=0):
    """In its own process, since s3fs keeps its connections and its settings until that ends."""
    found, said = finish(start(*arguments, "--workers", 1))
    assert found == status, said
    return said


def test_bucket_to_bucket_and_resume(bucket, tmp_path):
    images = {f"in/a/{number} [x].jpg": encoded(number) for number in range(4)}
    shard = make_tar(tmp_path / "0.tar", {"k.jpg": encoded(9)}).read_bytes()
    for key, content in (images | {"in/0.tar": shard, "in/bad.jpg": b"", "in/b/": b""}).items():
        bucket.put(key, content)
    arguments = f"{bucket.url}/in", "-o", f"{bucket.url}/in/out/"
    assert "5 images done, 1 failed" in command(*arguments, status=1)
    parts = {key: bucket.get(key) for key in bucket.keys("in/out/manifest")}
    lines = [json.loads(line) for part in parts.values() for line in part.splitlines()]
    names = [*images, "in/0.tar::k.jpg", "in/bad.jpg"]
    assert sorted(line["input"] for line in lines) == sorted(f"{bucket.url}/{key}" for key in names)
    found = pixels_of(read_tar(bucket.get("in/out/0.tar"))["k.saliency.png"])
    np.testing.assert_array_equal(found, expected_map(encoded(9)))

    images |= {"in/bad.jpg": encoded(5), "in/a/0 [x].jpg": encoded(6)}
    for key in ("in/bad.jpg", "in/a/0 [x].jpg"):
        bucket.put(key, images[key])
    bucket.client.delete_object(Bucket=bucket.name, Key="in/out/a/1 [x].png")
    assert "3 images done, 3 already done" in command(*arguments)
    for key, content in images.items():
        found = pixels_of(bucket.get(f"in/out/{key[3:-4]}.png"))
        np.testing.assert_array_equal(found, expected_map(content))
    assert parts == {key: bucket.get(key) for key in parts}
    assert "other settings" in command(*arguments, "--no-exif", status=2)


def test_globs_and_lists_of_urls_to_a_disk(bucket, out, tmp_path):
    for key in ("a/1.jpg", "a/2.png", "b/3.jpg", "b/4.jpg"):
        bucket.put(key, encoded(0))
    (tmp_path / "list.txt").write_text(f"{bucket.url}/b/3.jpg\n{bucket.url}/b/5.jpg\n")
    arguments = f"{bucket.url}/a/*.jpg", tmp_path / "list.txt", "-o", out
    assert "b/5.jpg: cannot open the file: No such file" in command(*arguments, status=1)
    assert files_in(out) == {"1.png", "3.png"}
    assert "2 already done" in command(f"{bucket.url}/*/[13].jpg", "-o", out)


def test_objects_that_are_not_ours_and_missing_buckets(bucket):
    bucket.put("in/1.jpg", encoded(0))
    bucket.put("masks/1.png", encoded(0, kind="PNG"))
    said = command(f"{bucket.url}/in", "-o", f"{bucket.url}/masks", status=2)
    assert "not written by gpu-saliency" in said
    assert bucket.keys("masks") == ["masks/1.png"]
    absent = f"{bucket.url}-absent/out"
    assert f"{absent}: No such file" in command(f"{bucket.url}/in", "-o", absent, status=2)


def test_odd_keys_and_parquet(bucket, tmp_path):
    table = make_parquet(tmp_path / "0.parquet", {"image": [encoded(1), encoded(2)]})
    keys = ["in[1]/a::b.jpg", "in[1]/c//d.jpg", "in[1]//e/f.jpg", "in[1]/c/g?.jpg"]
    for key in keys:
        bucket.put(key, encoded(0))
    bucket.put("in[1]/0.parquet", table.read_bytes())
    out = f"{bucket.url}/run[1]"
    assert "6 images done" in command(f"{bucket.url}/in[1]", "-o", out)
    assert "0 images done, 6 already done" in command(f"{bucket.url}/in[1]/**/*.*", "-o", out)
    written = {key for key in bucket.keys("run") if "manifest" not in key}
    assert written == {
        f"run[1]/{n}" for n in ("a::b.png", "c/d.png", "e/f.png", "c/g?.png", "0.parquet")
    }
    script = (
        "import sys, gpu_saliency as gs; from gpu_saliency.datasets.reader import read_stored\n"
        "found = read_stored(sys.argv[1], gs.read_manifest(sys.argv[1]), 'map')\n"
        "print(sum(type(content) is bytes for _, content in found))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, out], cwd=CHECKOUT) == b"6\n"


def test_a_presigned_url(bucket, out):
    bucket.put("a b/1.jpg", encoded(0))
    for seconds, expected in [(100, "1 image done"), (200, "1 already done")]:
        where = {"Bucket": bucket.name, "Key": "a b/1.jpg"}
        url = bucket.client.generate_presigned_url("get_object", where, seconds)
        assert expected in command(url, "-o", out)
    assert files_in(out) == {"1.png"}


def test_a_subfolder_that_cannot_be_listed_fails_by_name(run, out, monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    root, listing = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.ls
    MemoryFileSystem().pipe({f"{root}/1.jpg": encoded(0), f"{root}/locked/2.jpg": encoded(1)})

    def guarded(self, path, **options):
        if path.endswith("locked"):
            raise PermissionError("Access Denied")
        return listing(self, path, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", guarded)
    said = run(root, "-o", out, status=1)
    assert f"Failed: {root}/locked/: cannot list the folder: Access Denied" in said
    assert files_in(out) == {"1.png"}


FAILING_UPLOAD = """
import s3fs, sys
from gpu_saliency.io import storage

def refuse(file):
    raise PermissionError("Access Denied")

s3fs.S3File.commit = refuse
with storage.at(sys.argv[1]).draft() as draft:
    draft.file.write(b"shard")
    draft.publish()
"""


def test_no_unfinished_upload_stays(bucket, tmp_path):
    def unfinished():
        uploads = bucket.client.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
        return [upload["Key"] for upload in uploads]

    arguments = [sys.executable, "-c", FAILING_UPLOAD, f"{bucket.url}/0.tar"]
    assert b"Access Denied" in subprocess.run(arguments, cwd=CHECKOUT, capture_output=True).stderr
    assert (unfinished(), bucket.keys("")) == ([], [])
    for key in ("0.tar", "0.tar.old"):  # A killed run leaves the first, and the other is not ours.
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    command(make_tar(tmp_path / "0.tar", {"1.jpg": encoded(0)}), "-o", bucket.url)
    assert unfinished() == ["0.tar.old"]


# One process does all three, since each takes long to start. The second export breaks off.
READ_AND_WRITE = """
import sys, gpu_saliency as gs
from gpu_saliency.batch import export, review
url = sys.argv[1]
print([result.cutout().shape[2] for result in gs.read_results(f"{url}/out")])
review.review(f"{url}/out", f"{url}/new[1]/a.html")
for size in "12":
    options = export.ExportOptions(shard_size=size, overwrite=True)
    export.Export(f"{url}/out", f"{url}/new[1]/a.tar", options).run()
export.samples._OPENING_SAMPLES = 1
options = export.ExportOptions(shard_size="1")
export.Export(f"{url}/out", f"{url}/new[1]/b.tar", options).run(lambda done, _: 1 / (2 - done))
"""


def test_review_export_and_read_results_from_bucket_to_bucket(bucket, tmp_path):
    bucket.put("in/0.jpg", encoded(0))
    bucket.put("in/0.txt", b"a caption")
    bucket.put("in/1.tar", make_tar(tmp_path / "1.tar", {"k.jpg": encoded(1)}).read_bytes())
    table = make_parquet(tmp_path / "2.parquet", {"image": [encoded(2)]})
    bucket.put("in/2.parquet", table.read_bytes())
    command(f"{bucket.url}/in", "-o", f"{bucket.url}/out")
    program = [sys.executable, "-c", READ_AND_WRITE, bucket.url]
    done = subprocess.run(program, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    assert done.stdout == "[4, 4, 4]\n"
    assert "ZeroDivisionError" in done.stderr
    assert bucket.keys("new") == [
        f"new[1]/a{end}" for end in ("-000000.tar", "-000001.tar", ".html")
    ]
    first, second = (read_tar(bucket.get(f"new[1]/a-00000{n}.tar")) for n in range(2))
    assert (first["0.jpg"], first["0.txt"], first["k.jpg"]) == (
        encoded(0),
        b"a caption",
        encoded(1),
    )
    assert second["0~2.jpg"] == encoded(2)
    page = bucket.get("new[1]/a.html")
    assert (page.count(b"<figure"), page.count(b"No photo"), page.count(b"No outl")) == (3, 0, 0)
