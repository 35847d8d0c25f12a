"""A job that waits in the queue during an upgrade runs the spec that was accepted."""

import json

import pytest

from foldwise_server.actions import ingestion
from service_core.documents.datasets import ReadOptions
from service_core.jobs.accepted_spec import changed_defaults
from service_core.jobs.attempt import JobInputs, load_plan
from service_core.storage.files import Files
from tests.support import customers, run


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    files = Files(str(tmp_path_factory.mktemp("files")), "test")
    upload = ingestion.Upload(customers().to_csv(index=False).encode(), "", 2**30)
    return files, ingestion.store_upload(ingestion.DatasetSlot(files, "rows"), upload, ReadOptions()).stored


def accept(stored, given):
    files, dataset = stored
    return json.loads(ingestion.estimate_job(files, given, dataset, None).resolved_spec)


def spec_that_runs(stored, given, accepted):
    files, dataset = stored
    return JobInputs("job", given, accepted, dataset, None, files, 0).plan().spec


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"target": "left", "search": {"auto": True}},
        {"target": "spend", "search": {"grid": {"model.alpha": [1, 2]}}, "split": {"strategy": "kfold"}},
    ],
    ids=str,
)
def test_without_an_upgrade_nothing_is_pinned(stored, given):
    files, dataset = stored
    assert changed_defaults(accept(stored, given), load_plan(files, given, dataset, None).spec) == {}


def test_the_positive_class_does_not_flip(stored):
    given = {"target": "left"}
    assert spec_that_runs(stored, given, accept(stored, given) | {"positive_label": "no"}).positive_label == "no"


def test_a_job_from_before_prediction_range_is_not_clipped(stored):
    given = {"target": "visits"}
    accepted = {key: value for key, value in accept(stored, given).items() if key != "prediction_range"}
    assert spec_that_runs(stored, given, accepted).prediction_range is None


def test_a_models_changed_default_keeps_its_accepted_value(stored):
    given = {"target": "left", "model": {"method": "boosting"}}
    accepted = accept(stored, given)
    accepted["model"]["l2_regularization"] = 0.0
    assert spec_that_runs(stored, given, accepted).model.l2_regularization == 0


def test_a_cleaning_job_without_any_feature_has_no_changed_defaults():
    resolved = run(("name\n" + "".join(f"Person {n}\n" for n in range(30))).encode(), {}).spec
    assert not resolved.features
    assert changed_defaults(resolved.model_dump(mode="json"), resolved) == {}
