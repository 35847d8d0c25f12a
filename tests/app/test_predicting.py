"""Predictions, checks and comparisons over HTTP, in the client and on the command line."""

import subprocess

import pandas as pd
import pytest

import foldwise
from tests.support import BIN, QUICK, customers, ok, refused, run

TABLE = customers().drop(columns="left").assign(customer_id=range(1000, 1200))
SPEC = {"target": "spend"} | QUICK


@pytest.fixture(scope="module")
def client(api):
    with foldwise.Client(str(api.base_url)) as made:
        yield made


@pytest.fixture(scope="module")
def job(client):
    return client.run(TABLE, SPEC)


@pytest.mark.parametrize("n_rows", [1, 30_000])
def test_the_service_predicts_as_the_library_does(client, job, n_rows):
    new = customers(n_rows, seed=1)
    pd.testing.assert_frame_equal(client.predict(job, new, level=0.8), run(TABLE, SPEC).predict(new, level=0.8))


def test_the_service_checks_as_the_library_does(client, job):
    assert client.check(job, TABLE).model_dump() == run(TABLE, SPEC).check(TABLE).model_dump()


def test_the_service_compares_as_the_library_does(client, job):
    other = SPEC | {"model": {"method": "knn"}}
    assert (
        client.compare(job, client.run(TABLE, other)).model_dump()
        == run(TABLE, SPEC).compare(run(TABLE, other)).model_dump()
    )


def test_a_pinned_version_predicts_as_it_did(client, job):
    client.name_pipeline("spending", job)
    client.name_pipeline("spending", client.run(TABLE, SPEC | {"model": {"method": "dummy"}}))
    pinned = client.predict("spending", TABLE, version=1)
    assert (pinned.attrs["version"], client.predict("spending", TABLE).attrs["version"]) == (1, 2)
    pd.testing.assert_frame_equal(pinned, client.predict(job, TABLE))


def test_a_pipeline_without_a_model_says_why(api):
    refused(api.post(f"/v1/jobs/{api.run(TABLE, {})['id']}/predict", json=[{"age": 1}]), 409, "no_model", "no `target`")


def test_downloads_are_named_after_their_source(api):
    files = {"file": ('租金 "x"\r\n.csv', TABLE.to_csv(index=False))}
    job = api.run(ok(api.post("/v1/datasets", params={"name": "../Rents 2024.csv"}, files=files))["id"], SPEC)
    cleaned = api.get(job["links"]["data"], params={"stage": "cleaned", "format": "xlsx"})
    predicted = api.post(job["links"]["predict"], params={"format": "csv"}, files=files)
    assert cleaned.headers["content-disposition"] == 'attachment; filename="Rents_2024-cleaned.xlsx"'
    assert "filename*=utf-8''%E7%A7%9F%E9%87%91" in predicted.headers["content-disposition"]


def test_a_datasets_id_in_a_jobs_place_is_told_apart(api):
    refused(api.post(f"/v1/jobs/{api.upload(TABLE)}/predict", json=[{}]), 404, "a dataset's id")


def test_a_failed_jobs_report_gives_the_cause(api):
    job = ok(api.submit(TABLE, SPEC | {"model": {"method": "gradient_descent", "learning_rate": 99}}))
    refused(api.get(job["links"]["report"]), 409, "diverged")
    page = api.get(job["links"]["report"], headers={"accept": "text/html,application/xhtml+xml"})
    assert page.headers["content-type"].startswith("text/html") and "diverged" in page.text


def test_the_command_line_predicts_with_ids(tmp_path):
    TABLE[:150].to_csv(tmp_path / "train.csv", index=False)
    TABLE[150:].drop(columns="spend").to_csv(tmp_path / "new.csv", index=False)
    subprocess.run(
        [BIN / "foldwise", "run", "train.csv", "--target", "spend", "--test", "new.csv", "--out", "out"],
        cwd=tmp_path,
        check=True,
    )
    printed = subprocess.check_output([BIN / "foldwise", "predict", "out/pipeline.json", "new.csv"], cwd=tmp_path)
    assert printed == (tmp_path / "out/predictions.csv").read_bytes()
    assert pd.read_csv(tmp_path / "out/predictions.csv").customer_id.tolist() == list(range(1150, 1200))


@pytest.mark.parametrize(
    "query", ["", "level=0.5&on_invalid=missing", "format=csv&index=true", "level=", "level=7", "levl=1"]
)
def test_the_quick_route_answers_as_the_plain_one(api, job, query):
    # A repeated option takes the plain way.
    quick, plain = (
        api.post(f"{job.links['predict']}?{query}{extra}", content=TABLE[:3].to_csv())
        for extra in ("", "&keep_footer=0" * 2)
    )
    assert (quick.status_code, quick.content) == (plain.status_code, plain.content)


@pytest.mark.parametrize(
    "cells, options, read",
    [(b"km\n1.250\n", {}, 1250), (b"km\n1.250\n", {"decimal": "."}, 1.25), (b"km\n1.250 km\n", {}, 1250)],
    ids=["plain", "with an option", "with a unit"],
)
def test_a_stored_test_dataset_is_read_with_trainings_decimal_mark_or_its_own_option(api, cells, options, read):
    training = "km;y\n" + "".join(f"{1 + n % 3}.{10 * n:03} km;{n},5\n" for n in range(40))
    train = ok(api.post("/v1/datasets", content=training))
    test = ok(api.post("/v1/datasets", content=cells, params=options))
    body = {"dataset_id": train["id"], "test_dataset_id": test["id"], "spec": {"target": "y"} | QUICK}
    job = ok(api.post("/v1/jobs", params={"wait": 60}, json=body))
    assert ok(api.get(job["links"]["data"], params={"part": "test", "stage": "cleaned"}))["data"] == [[read]]
