"""Data folders that earlier releases wrote open whole, and give the answers that those releases gave."""

import json
import shutil

import pytest

from tests.support import ROOT, Api, ok

FIXTURES = sorted(path.parent for path in ROOT.glob("tests/fixtures/*/answers.json"))


def assert_repeats(answer, recorded, path):
    """A later release may add fields, reword warnings about new rows, and serve at another address."""
    if isinstance(recorded, dict):
        reworded = {"warnings"} if "index" in recorded else set()
        for key in recorded.keys() - {"next", "links"} - reworded:
            assert_repeats(answer[key], recorded[key], f"{path} {key}")
    elif isinstance(recorded, list):
        assert len(answer) == len(recorded), path
        for position, (ours, theirs) in enumerate(zip(answer, recorded, strict=True)):
            assert_repeats(ours, theirs, f"{path} {position}")
    else:
        assert answer == (pytest.approx(recorded, rel=1e-9) if isinstance(recorded, float) else recorded), path


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_data_folder_gives_its_recorded_answers(fixture, tmp_path):
    shutil.copytree(fixture / "data", tmp_path, dirs_exist_ok=True)
    with Api(tmp_path, "--no-worker") as api:
        for request in json.loads((fixture / "answers.json").read_text()):
            answer = ok(api.request(request["method"], request["path"], content=request["body"]))
            assert_repeats(answer, request["answer"], request["path"])
        for job in ok(api.get("/v1/jobs"))["items"]:
            assert "</html>" in api.get(f"/v1/jobs/{job['id']}/report").text
