"""Add names, the sizes that count towards an owner's quota, and versions of named pipelines.

Each row of the old `pipelines` table becomes version 1 of its name. Its old `version` column becomes the version's id.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("owners", sa.Column("id", sa.Text, primary_key=True))
    for table in ("datasets", "jobs"):
        op.add_column(table, sa.Column("name", sa.Text))
        op.add_column(table, sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("cells", sa.BigInteger))
    op.add_column("jobs", sa.Column("seconds", sa.Double))
    op.add_column("jobs", sa.Column("starts", sa.Integer, nullable=False, server_default="0"))

    op.create_table(
        "pipeline_versions",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("stored_bytes", sa.BigInteger, nullable=False),
        sa.Column("pipeline", sa.Text, nullable=False),
    )
    op.create_table(
        "pipeline_names",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
    )
    op.execute(
        "INSERT INTO pipeline_versions "
        "SELECT owner, name, 1, version, job_id, updated_at, length(pipeline), pipeline FROM pipelines"
    )
    op.execute("INSERT INTO pipeline_names SELECT owner, name, 1, updated_at FROM pipelines")
    op.drop_table("pipelines")
