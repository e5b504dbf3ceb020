"""The hub's addresses and errors, with its real client and a stand-in for its server."""

import hashlib
import http.server
import threading
from urllib.parse import unquote

import pytest

import workbench as wb
from tests.core.test_files import WEIGHT, X, linear
from tests.helpers import run
from workbench.jobs.prompts import companion


@pytest.fixture
def requested(tmp_path, monkeypatch):
    """The paths that were asked for. The hub has acme/net at main and refs/pr/1, and acme/secret."""
    linear().save(tmp_path / "repo" / "onnx" / "my model.onnx", external_data=True)
    (tmp_path / "repo" / "config.json").write_text("{}")
    paths = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(unquote(self.path))
            repository, _, rest = self.path.partition("/resolve/")
            revision, _, name = map(unquote, rest.partition("/"))
            file = tmp_path / "repo" / name
            faults = {
                "GatedRepo": repository == "/acme/secret",
                "RepoNotFound": not repository.endswith("/acme/net"),
                "RevisionNotFound": revision not in ("main", "refs/pr/1"),
                "EntryNotFound": not file.is_file(),
            }
            fault = next((code for code, holds in faults.items() if holds), None)
            content = b"" if fault else file.read_bytes()
            self.send_response({None: 200, "GatedRepo": 403}.get(fault, 404))
            self.send_header("X-Error-Code", fault or "")
            self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        yield paths
        server.shutdown()


@pytest.mark.parametrize(
    ("address", "kept", "asked"),
    [
        ("hf://acme/net/onnx/my model.onnx", "acme/net", "/acme/net/resolve/main"),
        ("hf://models/acme/net/onnx/my model.onnx", "acme/net", "/acme/net/resolve/main"),
        ("hf://acme/net@refs/pr/1/onnx/my model.onnx", "acme/net@refs/pr/1", "/acme/net/resolve/refs/pr/1"),
        (
            "hf://acme/net@refs%2Fpr%2F1/onnx/my model.onnx",
            "acme/net@refs/pr/1",
            "/acme/net/resolve/refs/pr/1",
        ),
        ("hf://spaces/acme/net/onnx/my model.onnx", "spaces/acme/net", "/spaces/acme/net/resolve/main"),
        (
            "https://huggingface.co/acme/net/blob/main/onnx/my%20model.onnx",
            "acme/net@main",
            "/acme/net/resolve/main",
        ),
        (
            "hf.co/acme/net/resolve/main/onnx/my%20model.onnx?download=true",
            "acme/net@main",
            "/acme/net/resolve/main",
        ),
    ],
)
def test_each_form_of_address(requested, address, kept, asked):
    model = wb.load(address)
    assert (run(model, x=X)[0] == X @ WEIGHT).all()
    assert (model.name, model.origin.source) == ("net", f"hf://{kept}/onnx/my model.onnx")
    assert companion(model, "config.json").read_text() == "{}"
    files = ("onnx/my model.onnx", "onnx/my model.onnx.data", "config.json")
    assert {path for path in requested if "/resolve/" in path} == {f"{asked}/{file}" for file in files}


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("hf://acme/secret/model.onnx", r"is gated\. Request access at \S+/acme/secret,"),
        ("hf://acme/nett/model.onnx", "has no model acme/nett"),
        ("hf://acme/net@mian/model.onnx", "has no branch, tag or commit mian"),
        ("hf://acme/net/model.onnx", "has no file model.onnx"),
        ("hf://acme", "not an address on the hub"),
        ("hf://buckets/acme/net/model.onnx", "in a bucket"),
        ("https://example.org/model.onnx", "is a web address"),
    ],
)
def test_each_failure_has_its_own_message(requested, address, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.load(address)
