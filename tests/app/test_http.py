"""The habits of HTTP, and life behind a proxy."""

import re

import pytest

from tests.support import customers, ok

BEHIND_A_PROXY = {"x-forwarded-prefix": "/tools/foldwise", "x-forwarded-proto": "https"}


@pytest.fixture(scope="module")
def data(api):
    return f"/v1/datasets/{api.upload(customers())}/data"


def test_head_gives_the_headers_of_get_and_no_body(api, data):
    answer = api.head(data)
    assert (answer.status_code, answer.content) == (200, b"")
    assert int(answer.headers["content-length"]) == len(api.get(data).content)


@pytest.mark.parametrize(
    "accept, wanted",
    [
        ("text/csv;q=0", "application/json"),
        ("*/*, text/csv;q=0.1", "application/json"),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        ("text/csv, */*", "text/csv"),
        ("text/*", "text/csv"),
        ("application/json;q=0.5, TEXT/CSV; charset=utf-8; q=0.6", "text/csv"),
        ("text/csv;q=high", "application/json"),
    ],
)
def test_accept_is_weighed(api, data, accept, wanted):
    assert api.get(data, headers={"accept": accept}).headers["content-type"].startswith(wanted)


@pytest.mark.parametrize("kept", ["", "/tools/foldwise"])
def test_links_follow_a_proxys_prefix_and_scheme(api, data, kept):
    page = ok(api.get(kept + data, headers=BEHIND_A_PROXY))
    assert page["next"] == f"https://127.0.0.1:{api.base_url.port}/tools/foldwise{data}?offset=100"


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_the_pages_work_under_a_prefix(api, page):
    files = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', api.get(page, headers=BEHIND_A_PROXY).text)
    assert files and not any(name.startswith("/") for name in files)
    assert {api.get(f"/tools/foldwise/{name}", headers=BEHIND_A_PROXY).status_code for name in files} == {200}


def test_a_prefix_cannot_point_at_another_site(api, data):
    dataset = ok(api.get(data.removesuffix("/data"), headers={"x-forwarded-prefix": "//elsewhere.example"}))
    assert dataset["links"]["data"] == data


def test_metrics_answer_to_any_host_name(api):
    assert api.get("/metrics", headers={"host": "10.1.2.3:8000"}).status_code == 200


def test_a_job_takes_its_name_from_the_uploaded_file(api):
    files = {"file": ("März.csv", customers().to_csv(index=False))}
    assert ok(api.post("/v1/jobs", files=files, data={"spec": "{}"}))["name"] == "März.csv"


def test_a_request_that_offers_http2_keeps_its_body(api):
    """Java's HttpClient and `curl --http2` send these headers."""
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAEAAEAA"}
    assert ok(api.post("/v1/datasets", content="a,b\n1,2\n", headers=offer))["n_rows"] == 1
    assert "upgrade" not in api.process.log.read_text()


@pytest.mark.parametrize(
    "path, allowed",
    [("/v1/jobs", "GET, POST, HEAD"), ("/v1/pipelines/a", "GET, PUT, DELETE, HEAD"), ("/v1/jobs/a/predict", "POST")],
)
def test_405_lists_every_method_of_the_path(api, path, allowed):
    answer = api.options(path)
    assert (answer.status_code, answer.headers["allow"]) == (405, allowed)


def test_an_answer_that_accept_chose_says_so(api, data):
    assert api.get(data).headers["vary"] == "Accept"
    assert "vary" not in api.get(data, params={"format": "json"}).headers


def test_a_problem_has_a_type(api):
    assert api.get("/v1/jobs/none").json()["type"] == "urn:foldwise:problem:not_found"
