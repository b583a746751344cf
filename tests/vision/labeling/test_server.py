"""The round trip through a real server: `HOI_JAX_LABEL_STUDIO=path/to/label-studio pytest -m label_studio`."""

import json
import os
import secrets
import socket
import subprocess
from functools import partial
from http.client import HTTPConnection

import pytest

import hoi_jax
from hoi_jax.errors import InputError
from hoi_jax.formats.images.read import read_interactions
from tests.cluster.slurm_cluster import wait_until
from tests.formats.images.helpers import list_rows, write_json
from tests.vision.helpers import PERSON_BOX, draw_scene

pytestmark = pytest.mark.label_studio

VERB = "tap_\"&'<b>é"


def send_request(port, token, path, body=None):
    """Returns the response of a GET, or with `body` of a POST. JSON is decoded."""
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    headers = {"Authorization": f"Token {token}", "Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        content = response.read()
    connection.close()
    assert response.status < 300, content
    return json.loads(content) if "json" in response.headers["Content-Type"] else content


@pytest.fixture
def call_api(tmp_path):
    """`send_request` for a new server, which serves the files of `tmp_path/labeling`."""
    if not (executable := os.environ.get("HOI_JAX_LABEL_STUDIO")):
        pytest.skip("HOI_JAX_LABEL_STUDIO is not set.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    token = secrets.token_hex(20)
    environment = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "LOCAL_FILES_SERVING_ENABLED": "true",
        "LOCAL_FILES_DOCUMENT_ROOT": str(tmp_path.resolve() / "labeling"),
        **dict.fromkeys(("COLLECT_ANALYTICS", "LATEST_VERSION_CHECK"), "false"),
        **dict.fromkeys(("SENTRY_DSN", "FRONTEND_SENTRY_DSN"), ""),
    }
    command = [executable, "start", "--no-browser", "--internal-host=127.0.0.1", f"--port={port}"]
    command += ["--username=test@example.com", f"--password={token}", f"--user-token={token}"]
    with subprocess.Popen([*command, "--enable-legacy-api-token"], env=environment, cwd=tmp_path) as server:

        def is_listening():
            assert server.poll() is None, "The server has exited."
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening, "the server to start", timeout=400)
            yield partial(send_request, port, token)
        finally:
            server.kill()


def test_round_trip(siglip, call_api, tmp_path, caplog):
    (tmp_path / "photos").mkdir()
    cup_positions = {f"{x} &#%é.png": x for x in range(60, 110, 10)}
    for name, x in cup_positions.items():
        draw_scene(x).save(tmp_path / "photos" / name)
    root = tmp_path.resolve() / "labeling"
    directory, photos, _ = hoi_jax.create_labeling_tasks(tmp_path / "photos", root, verbs=[VERB], threshold=0)

    project = call_api("/api/projects/", {"title": "photos", "label_config": (directory / "config.xml").read_text()})[
        "id"
    ]
    call_api("/api/storages/localfiles/", {"project": project, "path": str(root / "previews")})
    call_api(f"/api/projects/{project}/import", json.loads((directory / "tasks.json").read_text()))
    for action in ("accept", "correct", "skip"):
        task = call_api(f"/api/projects/{project}/next/")
        assert call_api(task["data"]["image"]).startswith(b"\xff\xd8")
        (prediction,) = task["predictions"]
        cup, person, relation = results = prediction["result"]
        if action == "correct":
            cup["value"]["x"] = 75
            relation |= {"from_id": cup["id"], "to_id": person["id"]}
            verbs = {"from_name": "verbs", "type": "choices", "value": person["value"] | {"choices": [VERB]}}
            results.append(person | verbs)
        annotation = {"result": results, "parent_prediction": prediction["id"], "lead_time": 1.5}
        call_api(f"/api/tasks/{task['id']}/annotations/", annotation | {"was_cancelled": action == "skip"})
    selection = {"selectedItems": {"all": False, "included": [task["id"] + 1]}, "model_version": "hoi-jax"}
    call_api(f"/api/dm/actions/?id=predictions_to_annotations&project={project}", selection)

    def read_export(export_type):
        tasks = call_api(f"/api/projects/{project}/export?exportType={export_type}&download_all_tasks=true")
        return read_interactions(write_json(tmp_path / f"{export_type}.json", tasks))

    truth, x = read_export("JSON"), cup_positions[photos[0]]
    assert list_rows(truth) == [
        (photos[0], VERB, "cup", list(PERSON_BOX), [x, 40, x + 30, 70]),
        (photos[1], VERB, "cup", list(PERSON_BOX), [120, 40, 150, 70]),
        (photos[1], VERB, "", list(PERSON_BOX), None),
    ]
    assert truth.images == tuple(photos[:2]) and f"not read (1): {photos[3]}" in caplog.text
    with pytest.raises(InputError, match="JSON-MIN"):
        read_export("JSON_MIN")
