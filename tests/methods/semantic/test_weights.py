"""Finding, downloading and identifying a model's files, with a hub of our own on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import gpu_saliency as gs
from gpu_saliency.core.extras import MissingExtraError
from gpu_saliency.methods.networks import runtime, weights
from gpu_saliency.methods.networks.runtime import prepare
from gpu_saliency.methods.semantic.network import load_network

COMMIT = "ab" * 20
FILES = {"config.json": b'{"model_type": "dinov2"}', "model.safetensors": b"tensors" * 1000}


def model_folder(folder, **changes):
    folder.mkdir(exist_ok=True)
    for name, content in (FILES | changes).items():
        if content is not None:
            (folder / name).write_bytes(content)
    return folder


def identity(model):
    return gs.Semantic(model=model).spec().weights


def test_the_default_is_pinned_and_another_commit_is_other_weights():
    name, commit = gs.Semantic().spec().weights.split("@")
    assert (name, len(commit)) == ("facebook/dinov2-with-registers-small", 40)
    assert identity(f"{name}@{COMMIT}") == f"{name}@{COMMIT}"


def test_a_folder_is_identified_by_its_content(tmp_path):
    one, copy = model_folder(tmp_path / "one"), model_folder(tmp_path / "copy")
    assert identity(one) == identity(str(copy))
    model_folder(copy, **{"model.safetensors": b"others"})
    assert identity(one) != identity(copy)
    model_folder(copy, **{"config.json": b'{"model_type": "dinov2", "num_attention_heads": 3}'})
    assert identity(one) != identity(copy)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.safetensors": None, "pytorch_model.bin": b"pickle"}, "Pickled weights are not"),
        ({"config.json": None}, "must hold config.json"),
        ({"config.json": b"{"}, "names no model_type"),
        ({"config.json": b'{"model_type": "bert"}'}, "is a bert model. Use a DINOv2"),
    ],
)
def test_a_wrong_folder_is_refused_with_the_cause(tmp_path, changes, words):
    with pytest.raises(gs.ModelError, match=words):
        identity(model_folder(tmp_path, **changes))


@pytest.mark.parametrize("model", ["", "dinov2", "/no/such/folder", "./gone", "a/b@"])
def test_what_is_no_name_and_no_folder_is_refused_at_once(model):
    with pytest.raises(ValueError, match="model must be a hub name"):
        gs.Semantic(model=model)


@pytest.mark.parametrize("missing", ["torch", "transformers"])
def test_a_missing_package_names_the_extra_before_any_download(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.setattr(weights, "_download", pytest.fail)
    monkeypatch.setattr(runtime, "prepare", prepare)  # in place of the stand-in's
    for call in (gs.Semantic(model="a/b").prepare, lambda: load_network("a/b", None)):
        with pytest.raises(MissingExtraError, match=r"pip install ..\[semantic"):
            call()


class Hub(BaseHTTPRequestHandler):
    """Serves FILES as the model "our/model"."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        content = FILES.get(self.path.rpartition("/")[2]) if "/our/model/" in self.path else None
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


PREPARE = """
import json, sys, gpu_saliency as gs
for model in sys.argv[1:]:
    try:
        gs.Semantic(model=model).prepare()
        print(json.dumps(gs.Semantic(model=model).spec().weights))
    except gs.ModelError as error:
        print(json.dumps(str(error)))
assert "torch" not in sys.modules
"""


@pytest.mark.pytorch
def test_a_download_happens_once_and_then_needs_no_connection(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.requests = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }

        def prepare(*models):
            command = [sys.executable, "-c", PREPARE, *models]
            done = subprocess.run(command, env=settings, capture_output=True, text=True, check=True)
            return list(map(json.loads, done.stdout.splitlines())), done.stderr

        models = "our/model", "our/model", "our/model@refs/pr/1", "our/typo"
        (first, second, branch, unknown), shown = prepare(*models)
        hub.shutdown()
    assert first == second == branch == f"our/model@{COMMIT}"
    assert "our/typo is not a folder, and could not be downloaded" in unknown
    assert shown.count("Downloading our/model") == 2  # One for each revision.
    assert [path.rpartition("/")[2] for verb, path in hub.requests if verb == "GET"] == list(FILES)

    (cached, offline), shown = prepare("our/model", weights.DINOV2.default_model)
    assert cached == first
    assert f"hf download {weights.DINOV2.default_model}" in offline
    assert "Retrying" not in shown
