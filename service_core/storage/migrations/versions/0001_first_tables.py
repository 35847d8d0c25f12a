"""Create the first tables: installation, datasets, jobs, pipelines and workers. storage/schema.py explains them."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _columns(kind: type[sa.types.TypeEngine[Any]], names: str, *, nullable: bool = False) -> list[sa.Column[Any]]:
    """Return a column of this type for each of the space-separated `names`."""
    return [sa.Column(name, kind, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    installation = op.create_table("installation", *_columns(sa.Text, "id"), sa.PrimaryKeyConstraint("id"))
    op.bulk_insert(installation, [{"id": secrets.token_hex(6)}])
    op.create_table(
        "datasets",
        *_columns(sa.Text, "id owner summary"),
        *_columns(sa.Double, "created_at used_at"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("datasets_by_owner", "datasets", ["owner", "id"])
    op.create_table(
        "jobs",
        *_columns(sa.Text, "id owner state dataset_id stage given_spec resolved_spec"),
        *_columns(sa.Text, "test_dataset_id error outputs idempotency_key request_hash", nullable=True),
        *_columns(sa.Integer, "done total"),
        *_columns(sa.Double, "created_at"),
        *_columns(sa.Double, "started_at finished_at", nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("jobs_by_owner", "jobs", ["owner", "id"])
    op.create_index("jobs_by_state", "jobs", ["state"])
    op.create_index("jobs_by_idempotency_key", "jobs", ["owner", "idempotency_key"], unique=True)
    op.create_table(
        "pipelines",
        *_columns(sa.Text, "owner name version"),
        *_columns(sa.Text, "job_id", nullable=True),
        *_columns(sa.Double, "updated_at"),
        *_columns(sa.Text, "pipeline"),
        sa.PrimaryKeyConstraint("owner", "name"),
    )
    op.create_table("workers", *_columns(sa.Text, "id"), *_columns(sa.Double, "seen_at"), sa.PrimaryKeyConstraint("id"))
