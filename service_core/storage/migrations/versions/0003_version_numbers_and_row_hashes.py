"""Add a table of deleted version numbers, the hashes of a version's training rows, and an index of jobs by dataset.

`deleted_versions` keeps a named pipeline from reusing a version number, even after the name has been deleted.
"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "deleted_versions",
        sa.Column("owner", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("highest", sa.Integer, nullable=False),
    )
    op.add_column("pipeline_versions", sa.Column("row_hashes", sa.LargeBinary))
    op.create_index("jobs_by_dataset", "jobs", ["dataset_id", "id"])
