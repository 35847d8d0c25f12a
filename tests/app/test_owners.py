"""No route lets one owner see or change another's records. The routes come from the OpenAPI schema."""

import pytest

from foldwise_server.runtime.factory import create_api
from tests.support import LAB, QUICK, bearer, customers, ok, refused

ROWS = customers(5).to_csv(index=False)
ROUTES = [
    (method.upper(), path)
    for path, operations in create_api().openapi()["paths"].items()
    for method in operations
    if path.startswith("/v1/")
]
# Setting a name is the one request that succeeds on another owner's path: it makes the caller's own name.
ON_A_RECORD = [(method, path) for method, path in ROUTES if "{" in path and method != "PUT"]


@pytest.fixture(scope="module")
def job(keyed_api):
    """A job of the owner `sales`, with its dataset and the name `private`."""
    job = keyed_api.run(customers(), {"target": "spend"} | QUICK)
    ok(keyed_api.put("/v1/pipelines/private", json={"job_id": job["id"]}))
    return job


@pytest.fixture(scope="module")
def labs_job(keyed_api):
    body = {"spec": {"target": "spend"} | QUICK, "data": customers(gaps=0).to_dict("records")}
    return ok(keyed_api.post("/v1/jobs", json=body, headers=bearer(LAB), params={"wait": 60}))


def send(api, job, method, path, **options):
    """Send a well-formed request for the job, its dataset or its name."""
    url = path.format(id=job["dataset_id"] if path.startswith("/v1/datasets") else job["id"], name="private")
    params = {"with": job["id"]} if path.endswith("/comparison") else {}
    takes_a_spec = path.startswith("/v1/datasets/")
    content = {"POST": '{"spec": {}}' if takes_a_spec else ROWS, "PATCH": '{"name": "renamed"}'}.get(method)
    return api.request(method, url, params=params, content=content, **options)


@pytest.mark.parametrize("method, path", ROUTES)
def test_every_route_needs_a_key(keyed_api, job, method, path):
    refused(send(keyed_api, job, method, path, headers=bearer("wrong")), 401)


@pytest.mark.parametrize("method, path", ON_A_RECORD)
def test_another_owner_gets_404(keyed_api, job, method, path):
    refused(send(keyed_api, job, method, path, headers=bearer(LAB)), 404, "There is no")
    assert send(keyed_api, job, "GET" if method == "DELETE" else method, path).status_code != 404


@pytest.mark.parametrize("path", [path for method, path in ROUTES if method == "GET" and "{" not in path])
def test_lists_hold_only_the_callers_records(keyed_api, job, path):
    def shows_the_record(**options):
        text = keyed_api.get(path, **options).raise_for_status().text
        return job["id"] in text or job["dataset_id"] in text

    assert (shows_the_record(), shows_the_record(headers=bearer(LAB))) == (True, False)


def test_another_owners_id_is_of_no_use_in_a_body_or_an_option(keyed_api, job, labs_job):
    own_dataset = {"dataset_id": labs_job["dataset_id"], "spec": {}}
    requests = [
        ("POST", "/v1/jobs", {"dataset_id": job["dataset_id"], "spec": {}}),
        ("POST", "/v1/jobs", own_dataset | {"test_dataset_id": job["dataset_id"]}),
        ("PUT", "/v1/pipelines/taken", {"job_id": job["id"]}),
        ("PUT", "/v1/pipelines/private", {"version": 1}),
        ("PUT", "/v1/pipelines/taken", {"job_id": labs_job["id"], "if_better": {"dataset_id": job["dataset_id"]}}),
        ("POST", f"/v1/jobs/{labs_job['id']}/predict?dataset_id={job['dataset_id']}", None),
        ("GET", f"/v1/jobs/{labs_job['id']}/comparison?with={job['id']}", None),
    ]
    for method, url, body in requests:
        refused(keyed_api.request(method, url, json=body, headers=bearer(LAB)), 404)


def test_two_owners_can_use_the_same_name(keyed_api, job, labs_job):
    ok(keyed_api.put("/v1/pipelines/private", json={"job_id": labs_job["id"]}, headers=bearer(LAB)), 201)
    keyed_api.delete("/v1/pipelines/private", headers=bearer(LAB)).raise_for_status()
    assert [item["job_id"] for item in ok(keyed_api.get("/v1/pipelines/private/versions"))["items"]] == [job["id"]]
