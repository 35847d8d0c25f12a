"""Names and their versions in the database."""

import pytest

from service_core.storage import database, migrating, pipelines
from tests.support import refusal


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('names')}/foldwise.sqlite"
    migrating.migrate(url)
    return database.connect(url)


@pytest.fixture
def owner(request):
    return request.node.name


def put(engine, owner, *documents):
    """Add a version to the name `churn` for each document, and return their numbers."""
    return [
        pipelines.put(engine, owner, "churn", pipelines.NewVersion(document)).current.version for document in documents
    ]


def test_the_list_has_only_the_owners_names(engine, owner):
    put(engine, owner, "ours")
    put(engine, f"not {owner}", "theirs")
    assert [record.owner for record in pipelines.list_current(engine, owner)] == [owner]


def test_deleting_a_name_leaves_another_owners_name(engine, owner):
    put(engine, owner, "ours")
    put(engine, f"not {owner}", "theirs")
    pipelines.delete(engine, owner, "churn")
    assert pipelines.document(engine, pipelines.find(engine, f"not {owner}", "churn")) == b"theirs"


def test_the_next_number_follows_the_highest_and_not_the_count(engine, owner):
    put(engine, owner, "a", "b", "c")
    pipelines.delete(engine, owner, "churn", 1)
    assert put(engine, owner, "d") == [4]


def test_a_name_that_is_made_again_reuses_no_number(engine, owner):
    put(engine, owner, "a", "b")
    pipelines.delete(engine, owner, "churn")
    assert (put(engine, owner, "c"), put(engine, f"not {owner}", "c")) == ([3], [1])
    with refusal("has no version 1", status=404):
        pipelines.find(engine, owner, "churn", 1)


def test_deleting_the_newest_version_reuses_no_number(engine, owner):
    put(engine, owner, "a", "b")
    pipelines.point_at_version(engine, owner, "churn", 1)
    pipelines.delete(engine, owner, "churn", 2)
    assert put(engine, owner, "c") == [3]


def test_the_current_version_cannot_be_deleted(engine, owner):
    put(engine, owner, "a")
    with refusal("current", status=409):
        pipelines.delete(engine, owner, "churn", 1)


def test_a_name_that_moved_since_it_was_checked_stays(engine, owner):
    put(engine, owner, "a")
    checked = pipelines.find(engine, owner, "churn")
    put(engine, owner, "b")
    with refusal("name_moved", status=409):
        pipelines.put(engine, owner, "churn", pipelines.NewVersion("c"), None, lambda now: now.id == checked.id)
    assert [record.version for record in pipelines.list_versions(engine, owner, "churn")] == [2, 1]
