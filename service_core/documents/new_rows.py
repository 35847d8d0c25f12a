"""The options of the operations that apply a fitted pipeline to new rows: `transform`, `predict` and `check`.

HTTP queries, the Python API and the command line all build these objects, so each option and its default is defined
once.
"""

from pydantic import Field

from service_core.documents.datasets import ReadOptions
from service_core.documents.tables import OnInvalid, Stage

DEFAULT_LEVEL = 0.9  # the coverage of a prediction interval


class NewRowsOptions(ReadOptions):
    """How new rows are read. `check` takes these options."""

    on_invalid: OnInvalid = "error"
    """What happens to a cell that cannot be read as its column's type. `error` refuses the rows. `missing` treats the
    cell as a missing value and reports it."""


class _TableOptions(NewRowsOptions):
    keep: list[str] = Field(default=[], max_length=1000)
    """Input columns to copy into the output, such as a store and a date. Repeat the option for several."""


class TransformOptions(_TableOptions):
    """The options of `transform`."""

    stage: Stage = "model_ready"
    """`model_ready` returns the features as the model gets them. `cleaned` returns every column that was sent, in its
    original units and labels, after the steps up to `impute`."""


class PredictOptions(_TableOptions):
    """The options of `predict`."""

    level: float = Field(default=DEFAULT_LEVEL, gt=0, lt=1)
    """For regression, the coverage of the prediction interval: the share of new rows whose target should lie between
    `lower` and `upper`."""
    explain: bool = False
    """Add `reference` and one `contribution=<feature>` for each feature. These Shapley values sum to the prediction or,
    for classification, to the probability of the positive class (the predicted class, if there are three or more)."""
