"""Matching the columns of new rows without a header to those of training.

The reader calls the Nth field of such a file `column_N`, and leaves out a field that is empty in every row.
"""

from dataclasses import replace

import numpy as np

from service_core.formats.raw_table import RawTable
from service_core.formats.readers.names import field_name
from service_core.pipeline.new_rows import Expected
from service_core.table import Column


def with_training_names(raw: RawTable, expected: Expected) -> RawTable:
    """Return the rows with the columns that training would have had for them. Rows with a header are unchanged."""
    if raw.report.n_fields is None:
        return raw
    if expected.names_skip_empty_fields:
        names = {name: field_name(number) for number, name in enumerate(raw.columns, 1)}
        return replace(
            raw,
            columns={names[name]: cells for name, cells in raw.columns.items()},
            declared={names[name]: schema for name, schema in raw.declared.items()},
        )
    # A column that training had, and that is empty here, was sent all the same.
    empty = Column("text", np.full(raw.n_rows, -1, dtype=np.int32))
    wanted = {*raw.columns, *(schema.name for schema in expected.schemas)}
    fields = map(field_name, range(1, raw.report.n_fields + 1))
    return replace(raw, columns={name: raw.columns.get(name, empty) for name in fields if name in wanted})
