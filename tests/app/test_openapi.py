import importlib
import json
import os
import subprocess
from typing import get_args

import pytest

from foldwise_server.runtime.factory import create_api
from service_core.codes import ProblemCode, WarningCode
from tests.support import BIN, ROOT, customers, ok

DOCUMENT = json.loads((ROOT / "openapi/openapi.json").read_text("utf-8"))


def test_the_committed_document_is_current():
    assert create_api().openapi() == DOCUMENT, "run `make openapi`"


def test_every_field_and_option_has_a_description():
    schemas = DOCUMENT["components"]["schemas"]
    fields = {f"{name}.{key}": field for name in schemas for key, field in schemas[name].get("properties", {}).items()}
    for path, operations in DOCUMENT["paths"].items():
        fields |= {
            f"{path}?{p['name']}": p for operation in operations.values() for p in operation.get("parameters", [])
        }
    # FastAPI leaves out a description that only repeats that of the schema referred to.
    assert [name for name, field in fields.items() if "description" not in field and "$ref" not in field] == []


def test_the_examples_succeed_as_they_stand(api):
    def example(path):
        body = DOCUMENT["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        return body.get("example") or body["examples"]["steps"]["value"]

    job = ok(api.post("/v1/jobs", json=example("/v1/jobs")), 201)
    assert job["state"] == "succeeded"
    assert ok(api.post(job["links"]["transform"], json=example("/v1/jobs/{id}/transform")))["total"] == 2


def test_a_generated_client_can_upload_run_and_transform(api, tmp_path, monkeypatch):
    command = ["generate", "--path", ROOT / "openapi/openapi.json", "--meta", "none", "--fail-on-warning"]
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([BIN / "openapi-python-client", *command, "--output-path", tmp_path / "made"], check=True, env=env)
    monkeypatch.syspath_prepend(tmp_path)
    made, models, types = (importlib.import_module(name) for name in ("made", "made.models", "made.types"))
    client = made.Client(str(api.base_url), httpx_args={"trust_env": False}, raise_on_unexpected_status=True)

    def call(operation, *arguments, **options):
        return importlib.import_module(f"made.api.{operation}").sync(*arguments, client=client, **options)

    form = models.FileForm(types.File(customers().to_csv(index=False).encode(), "t.csv"))
    dataset = call("datasets.upload_dataset", body=form)
    spec = models.Spec.from_dict(
        {"target": "left", "scaler": {"method": "robust"}, "select": {"method": "k_best", "k": 8}}
    )
    job = call("jobs.create_job", body=models.JobRequest(spec, dataset_id=dataset.id))
    assert job.result.cv.scores["roc_auc"].mean > 0.8
    assert call("job_outputs.transform", job.id, body=form).total == 200
    assert call("job_outputs.get_job_pipeline", job.id).steps[2].method == "robust"


def test_schemathesis_finds_no_error_and_no_mismatch(api, tmp_path):
    job = api.run(customers(), {"target": "left", "search": {"grid": {"model.C": [0.1, 1]}}, "learning_curve": {}})
    ok(api.put("/v1/pipelines/fuzzed", json={"job_id": job["id"]}))
    known = {
        "^/v1/jobs/": f'id = "{job["id"]}"',
        "^/v1/datasets/": f'id = "{job["dataset_id"]}"',
        "^/v1/pipelines/": 'name = "fuzzed"',
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-path-regex = "{path}"\nexclude-method = "DELETE"\nparameters = {{ {value} }}\n'
            for path, value in known.items()
        )
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    examples = os.environ.get("FUZZ_EXAMPLES", "5")
    options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", examples, "--seed", "1"]
    options += ["--request-timeout", "60"]  # creating a job waits for up to 20 seconds, and the default is 10
    command = [BIN / "schemathesis", "run", f"{api.base_url}/openapi.json", *options, "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.parametrize("schema, codes", [("Notice", WarningCode), ("ProblemDetails", ProblemCode)])
def test_every_code_is_listed(schema, codes):
    choices = DOCUMENT["components"]["schemas"][schema]["properties"]["code"]["anyOf"]
    assert choices[0]["enum"] == list(get_args(codes))
