"""`pidlr serve`, over HTTP on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from threading import Thread

import httpx2
import jsonschema
import pytest
import uvicorn

from pidlr import Recommender, cli
from pidlr.commands.serve import read_token
from pidlr.errors import UserError
from pidlr.runtime.files import REPOSITORY_ROOT
from pidlr.serving import server
from pidlr.serving.export_format import Export
from tests.serving.helpers import change_export, remove_reranker

pytestmark = pytest.mark.filterwarnings("ignore::pidlr.errors.UnknownNameWarning")
TOKEN = "a-token-for-this-test"


@pytest.fixture
def directory(export_directory):
    remove_reranker(Export.read_directory(export_directory)).write_directory(export_directory)
    return export_directory


def create_client(url):
    return httpx2.Client(base_url=url, trust_env=False, timeout=60)


@contextmanager
def run_server(directory, token=None):
    """Serve `directory` in a thread, and yield a client."""
    app = server.create_app(Recommender.load(directory, autosave=True), token)
    instance = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = Thread(target=instance.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            with create_client(url) as client:
                yield client
        finally:
            instance.should_exit = True
            thread.join()


@pytest.fixture
def client(directory, monkeypatch):
    monkeypatch.setattr(server, "RELOAD_INTERVAL_SECONDS", 0.05)
    with run_server(directory) as client:
        yield client


def test_http_command_and_python_return_the_same_list(client, directory, monkeypatch, capsys):
    request = {"history": ["Film 3", "gone"], "user": "u1", "exclude": ["i9"], "top": 4}
    request |= {"where": {"taste": ["kind 1", "kind 3"]}, "diversity": 0.3}
    arguments = ["--history", "Film 3", "gone", "--user=u1", "--exclude=i9", "--top=4"]
    arguments += ["--where", "taste=kind 1", "taste=kind 3", "--diversity=0.3", "--json"]
    monkeypatch.setattr(sys, "argv", ["pidlr", "recommend", f"--model={directory}", *arguments])
    cli.main()
    output = capsys.readouterr()
    response = client.post("/recommend", json=request)
    expected = list(map(asdict, Recommender.load(directory).recommend(**request)))
    assert len(expected) == 4
    assert response.json() == json.loads(output.out) == expected
    assert json.loads(response.headers["Pidlr-Unknown"])["items"] == ["gone"]
    assert "Unknown items: 'gone'" in output.err


def test_requests_and_responses_follow_the_openapi_spec(client):
    spec = client.get("/openapi.json").json()
    calls = [
        ("get", "/health", None, 200),
        ("post", "/recommend", {}, 200),
        ("post", "/recommend", {"user": 7, "history": ["i1", 5], "where": {"taste": 1}}, 200),
        ("post", "/recommend", {"history": ["i1"], "candidates": None}, 200),
        ("post", "/similar", {"item": "i1", "top": 3}, 200),
        ("post", "/similar", {"item": "gone"}, 404),
        ("post", "/items", {"item_id": "a/b", "title": "A", "attributes": {"taste": ["x"]}}, 204),
        ("post", "/items", {"item_id": "a/b", "title": "A"}, 422),
        ("post", "/events", [{"user_id": 1, "item_id": "a/b", "timestamp": "2024-01-01"}], 200),
        ("delete", "/items/{item_id}", None, 204),
    ]
    for method, path, body, status_code in calls:
        response = client.request(method, path.format(item_id="a%2Fb"), json=body)
        assert response.status_code == status_code, response.text
        operation = spec["paths"][path][method]
        documents = [] if body is None else [(body, operation["requestBody"])]
        if response.content:
            documents.append((response.json(), operation["responses"][str(status_code)]))
        for document, description in documents:
            schema = description["content"]["application/json"]["schema"]
            jsonschema.validate(document, schema | {"components": spec["components"]})
    operations = {(method, path) for path in spec["paths"] for method in spec["paths"][path]}
    assert operations == {call[:2] for call in calls}


def test_invalid_or_oversized_request_is_refused(client):
    bodies = [
        '{"top": 1001}',
        '{"top": NaN}',
        '{"tpo": 3}',
        '{"history": ["\\ud800"]}',
        '{"\\ud800": 1}',
        '{"where": {"colour": "red"}}',
        json.dumps({"history": ["i1"] * 10_001}),
        "{",
        "[]",
    ]
    headers = {"Content-Type": "application/json"}
    for body in bodies:
        response = client.post("/recommend", content=body, headers=headers)
        assert response.status_code == 422, body[:50]
        assert isinstance(response.json()["detail"], str)
    assert client.post("/recommend", content=" " * (2**20 + 1), headers=headers).status_code == 413
    assert client.post("/events", json=[{"user": 1, "item": "i1"}] * 10_001).status_code == 422
    assert client.get("/health", headers={"Host": "shop.test"}).status_code == 400
    assert client.post("/recommend", json={"history": ["é\n\x7f" * 500] * 100}).status_code == 200


def test_token_is_required_for_all_but_health_and_the_spec(directory):
    with run_server(directory, TOKEN) as client:
        for authorization in ("", "Bearer wrong", f"Basic {TOKEN}"):
            headers = {"Authorization": authorization}
            assert client.post("/recommend", json={}, headers=headers).status_code == 401
            assert client.delete("/items/i1", headers=headers).status_code == 401
        headers = {"Authorization": f"Bearer {TOKEN}"}
        assert client.post("/recommend", json={}, headers=headers).status_code == 200
        assert client.get("/health").json()["item_count"] == 200


def test_address_other_than_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("PIDLR_TOKEN", raising=False)
    assert read_token("127.0.0.1") is read_token("::1") is None
    with pytest.raises(UserError, match="not a loopback address"):
        read_token("0.0.0.0")
    monkeypatch.setenv("PIDLR_TOKEN", "short")
    with pytest.raises(UserError, match="at least 16"):
        read_token("0.0.0.0")
    monkeypatch.setenv("PIDLR_TOKEN", TOKEN)
    assert read_token("0.0.0.0") == TOKEN


def test_no_request_fails_while_updates_arrive_and_the_export_is_replaced(client, directory):
    new_export = change_export(Export.read_directory(directory), {"notes.txt": b"second"})
    deadline = time.monotonic() + 60

    def run_client(user):
        item_ids = []
        while len(item_ids) < 3 or client.get("/health").json()["export"] != new_export.id:
            assert time.monotonic() < deadline
            item_ids.append(item_id := f"{user}-{len(item_ids)}")
            client.post("/items", json={"item_id": item_id, "title": "New"}).raise_for_status()
            client.post("/events", json=[{"user": user, "item": item_id}]).raise_for_status()
            assert len(client.post("/recommend", json={"user": user}).json()) == 10
        return item_ids

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(run_client, "abcd")
        new_export.write_directory(directory)
        for user, item_ids in zip("abcd", results, strict=True):
            response = client.post("/recommend", json={"user": user, "candidates": item_ids})
            assert response.json() == []
            assert "Pidlr-Unknown" not in response.headers


def test_update_that_cannot_be_saved_is_refused_and_not_applied(client, directory):
    (directory / "updates.jsonl").mkdir()
    assert client.delete("/items/i1").status_code == 503
    assert client.get("/health").json()["item_count"] == 200


def test_acknowledged_updates_survive_a_kill_of_the_command(directory):
    command = [sys.executable, "-c", "from pidlr.cli import main; main()", "serve"]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT), "PIDLR_TOKEN": ""}
    with subprocess.Popen(
        [*command, "--model", directory, "--port=0"], stdout=subprocess.PIPE, env=environment
    ) as process:
        try:
            url = process.stdout.readline().decode().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            with create_client(url) as client:
                client.post("/items", json={"item_id": 7, "title": "New"}).raise_for_status()
                client.post("/events", json=[{"user_id": "a", "item_id": 7}]).raise_for_status()
                client.delete("/items/i1").raise_for_status()
                expected = client.post("/recommend", json={"user": "a", "top": 300}).json()
        finally:
            process.kill()
    assert len(expected) == 199
    with run_server(directory) as client:
        assert client.post("/recommend", json={"user": "a", "top": 300}).json() == expected
