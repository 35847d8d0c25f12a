"""The database's tables. Every change here needs a migration; a test compares the two.

An owner is a tenant of the service. Times are Unix seconds. Specs, summaries, errors and pipelines are JSON text. The
rows of datasets and the outputs of jobs are not here, but in the file store.
"""

import sqlalchemy as sa

REVISION = "0003"  # the latest migration
UNFINISHED = ("queued", "running")  # the states of a job that has not ended

metadata = sa.MetaData()

# One row, with a random id that prefixes all of this database's keys in the file store.
installation = sa.Table("installation", metadata, sa.Column("id", sa.Text, primary_key=True))

# A row to lock, for checks that span an owner's records.
owners = sa.Table("owners", metadata, sa.Column("id", sa.Text, primary_key=True))

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("used_at", sa.Double, nullable=False),  # retention is counted from this time
    sa.Column("summary", sa.Text, nullable=False),
    sa.Column("name", sa.Text),
    sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"),
    sa.Index("datasets_by_owner", "owner", "id"),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("dataset_id", sa.Text, nullable=False),  # no foreign key: a finished job outlives its dataset
    sa.Column("test_dataset_id", sa.Text),
    sa.Column("given_spec", sa.Text, nullable=False),  # the pipeline's description, as the user sent it
    sa.Column("resolved_spec", sa.Text, nullable=False),  # the same with every default filled in
    sa.Column("stage", sa.Text, nullable=False),  # for progress reports, such as "evaluating"
    sa.Column("done", sa.Integer, nullable=False),  # the number of finished fits
    sa.Column("total", sa.Integer, nullable=False),  # the largest number of fits that the job can need
    sa.Column("error", sa.Text),
    sa.Column("outputs", sa.Text),  # the folder of the attempt that was published
    sa.Column("idempotency_key", sa.Text),
    sa.Column("request_hash", sa.Text),  # tells a repeated request from another one with the same idempotency key
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    sa.Column("name", sa.Text),
    sa.Column("stored_bytes", sa.BigInteger, nullable=False, server_default="0"),  # an estimate until the job ends
    sa.Column("cells", sa.BigInteger),  # the estimated number of cells in the encoded table
    sa.Column("seconds", sa.Double),  # the estimated work for one core
    sa.Column("starts", sa.Integer, nullable=False, server_default="0"),  # how many times it has been queued
    sa.Index("jobs_by_owner", "owner", "id"),
    sa.Index("jobs_by_dataset", "dataset_id", "id"),
    sa.Index("jobs_by_state", "state"),
    sa.Index("jobs_by_idempotency_key", "owner", "idempotency_key", unique=True),
)

# A named pipeline has numbered versions, which never change. Its row in `pipeline_names` points at the current one.
pipeline_versions = sa.Table(
    "pipeline_versions",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("job_id", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("stored_bytes", sa.BigInteger, nullable=False),
    sa.Column("pipeline", sa.Text, nullable=False),  # here and not in the store, so that moving a name is one commit
    sa.Column("row_hashes", sa.LargeBinary),  # of the training rows; null for an import
)

pipeline_names = sa.Table(
    "pipeline_names",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),  # the current one
    sa.Column("updated_at", sa.Double, nullable=False),
)

# A name's highest version number when it last lost a version, so that no number is ever given out twice.
deleted_versions = sa.Table(
    "deleted_versions",
    metadata,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("highest", sa.Integer, nullable=False),
)

# The last heartbeat of each process that runs jobs.
workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("seen_at", sa.Double, nullable=False),
)
