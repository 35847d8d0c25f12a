"""Moving a name over HTTP and in the client, and a stored dataset as new rows."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import foldwise
from tests.support import codes, customers, eventually, ok, refused, run

SPEC = {"target": "spend", "split": {"folds": None, "test_size": 0}, "bias_variance": {"rounds": 0}}
OLD, NEW = customers(300), customers(200, seed=1)
WEAK, STRONG = (SPEC | {"features": ["age", "visits"], "model": {"method": name}} for name in ("dummy", "ridge"))


@pytest.fixture(scope="module")
def client(api):
    with foldwise.Client(str(api.base_url)) as made:
        yield made


@pytest.fixture(scope="module")
def weak(client):
    return client.run(OLD, WEAK)


@pytest.fixture(scope="module")
def strong(client):
    return client.run(OLD, STRONG)


@pytest.fixture(scope="module")
def recent(client):
    return client.upload(pd.concat([OLD[:50], NEW], ignore_index=True))


@pytest.fixture
def name(request):
    return request.node.originalname[:100]


def test_a_breaking_version_needs_force_and_going_back_does_not(client, name, strong):
    wider = client.run(OLD, SPEC | {"features": ["age", "city"]})
    client.name_pipeline(name, strong)
    for source in (wider, client.pipeline(wider)):
        with pytest.raises(foldwise.FoldwiseError, match=r"Breaking change \(409\).*'city'"):
            client.name_pipeline(name, source)
    forced = client.name_pipeline(name, wider, force=True)
    assert (forced.version, forced.inputs_added, forced.inputs_removed) == (2, ["city"], ["visits"])
    assert client.go_back(name, 1).inputs_added == ["visits"]


def test_a_better_version_is_promoted_with_the_librarys_figures(client, name, weak, strong, recent):
    assert client.name_pipeline(name, weak, if_better=recent).comparison is None
    promoted = client.name_pipeline(name, strong, if_better=recent, metric="mae")
    local = run(OLD, STRONG).compare_on(run(OLD, WEAK), client.rows(recent), "mae")
    assert (promoted.version, promoted.comparison.rows_trained_on) == (2, 50)
    assert promoted.comparison.model_dump() == local.model_dump()
    assert client.name_pipeline(name, strong, if_better=recent).version == 2


def test_a_worse_version_is_refused_with_the_comparison(client, name, weak, strong, recent):
    client.name_pipeline(name, strong)
    with pytest.raises(foldwise.FoldwiseError, match="stays at version 1") as caught:
        client.name_pipeline(name, weak, if_better=recent)
    assert (caught.value.problem.code, caught.value.problem.comparison.interval[0] > 0) == ("not_better", True)
    assert len(list(client.versions(name))) == 1


def test_a_name_that_moves_during_the_comparison_stays(api, client, name, weak, strong, recent):
    client.name_pipeline(name, weak)
    client.name_pipeline(name, client.pipeline(weak))
    body = {"job_id": strong.id, "if_better": {"dataset_id": client.upload(customers(150_000, seed=3)).id}}
    eventually(lambda: not api.process.children())
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(api.put, f"/v1/pipelines/{name}", json=body)
        (child, *_) = eventually(api.process.children)
        child.suspend()
        client.go_back(name, 1)
        child.resume()
    refused(answer.result(), 409, "name_moved")
    assert [version.current for version in client.versions(name)] == [False, True]


@pytest.mark.parametrize(
    "condition, status, words",
    [
        ({"dataset_id": "none"}, 404, "no dataset"),
        ({"metric": "auc"}, 422, "/if_better/metric"),
        ({"metrik": "mae"}, 422, "'metric'"),
    ],
)
def test_a_wrong_condition_is_refused_even_for_a_new_name(api, name, strong, recent, condition, status, words):
    body = {"job_id": strong.id, "if_better": {"dataset_id": recent.id} | condition}
    refused(api.put(f"/v1/pipelines/{name}", json=body), status, words)
    refused(api.get(f"/v1/pipelines/{name}"), 404)


def test_a_version_knows_its_training_rows_after_its_job_is_deleted(client, name, recent):
    job = client.run(OLD, STRONG)
    client.name_pipeline(name, job)
    exported = client.pipeline(job)
    client.delete(job)
    assert "train_test_overlap" in codes(client.check(name, recent).warnings)
    client.name_pipeline(name, exported)
    assert "overlap_unchecked" in codes(client.check(name, OLD).warnings)


def test_jobs_are_compared_on_a_shared_test_dataset(client, recent):
    ours, theirs = client.run(OLD, STRONG, test=recent), client.run(OLD[100:], WEAK, test=recent)
    comparison = client.compare(ours, theirs)
    assert (comparison.paired_by, comparison.rows, comparison.scores["mse"].interval[1] < 0) == ("test_row", 200, True)


def test_a_stored_dataset_gives_the_same_answer_as_its_file(client, strong):
    file = "shop;age;visits\n007;41,5;1.250\n008;-9;3\n".encode("cp1252")
    options = {"decimal": ",", "missing_values": "-9"}
    stored = client.upload(file, **options)
    for operation in (client.predict, client.transform):
        expected = operation(strong, file, keep=["shop"], **options)
        pd.testing.assert_frame_equal(operation(strong, stored, keep=["shop"]), expected)


def test_a_stored_dataset_takes_no_body_and_no_options_for_its_file(api, strong, recent):
    url = f"{strong.links['predict']}?dataset_id={recent.id}"
    refused(api.post(url, content="age\n1\n"), 422, "sent twice")
    refused(api.post(f"{url}&sheet=2"), 422, "/query/sheet")
    assert ok(api.post(url))["total"] == 250


def test_an_unreadable_cell_stops_the_comparison_unless_it_is_to_be_filled(client, name, weak, strong):
    rows = NEW.assign(visits=["many", *NEW.visits[1:]]).to_csv(index=False).encode()
    client.name_pipeline(name, weak)
    with pytest.raises(foldwise.FoldwiseError, match="on_invalid"):
        client.name_pipeline(name, strong, if_better=rows)
    assert client.name_pipeline(name, strong, if_better=rows, on_invalid="missing").comparison.rows == len(NEW)


def test_a_comparison_warns_of_a_unit_that_changed_since_the_current_version():
    in_months = [rows.assign(age=rows.age * 12) for rows in (OLD, NEW)]
    comparison = run(in_months[0], STRONG).compare_on(run(OLD, STRONG), in_months[1])
    assert [(item.code, item.columns) for item in comparison.warnings] == [("drift", ["age"])]
