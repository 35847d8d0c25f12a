"""Building the OpenAPI document, which Swagger UI, the workbench (the browser interface) and generated clients read.

Routes read their own bodies as streams, so FastAPI cannot infer those schemas. The `_BODY` constants describe them, and
routes pass these as `openapi_extra`. `build_openapi` adds the schemas that they refer to.
"""

import keyword
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic.json_schema import models_json_schema

from service_core.documents.datasets import ReadOptions
from service_core.documents.notices import ProblemDetails
from service_core.documents.resources import FromJob, RefusedPromotion, Renaming, ToVersion
from service_core.documents.review import SpecBody
from service_core.documents.tables import TablePage
from service_core.steps.formulas.functions import FUNCTIONS

from ..actions.ingestion import JobRequest
from .problems import problem_docs
from .responses import MEDIA_TYPES

DESCRIPTION = """
Send a table and a spec; get back cleaned data, cross-validation scores, bias/variance estimates and a model.
Every step is fitted again inside every fold, and new rows get the training statistics.
For a page with no JSON to write, open [the workbench](./).

Each route has a *Try it out* button. With a file of your own:

1. [**POST /v1/datasets**](#/datasets/upload_dataset): choose the file, and copy the answer's `id`.
2. [**GET /v1/datasets/{id}/profile**](#/datasets/get_profile): see what is wrong with it, and a spec to start from.
3. [**POST /v1/jobs**](#/jobs/create_job): pick the example *An uploaded dataset*, paste that id, and name your target.
4. With the job's `id`: download its [**report**](#/job%20outputs/get_report), then
   [**transform**](#/job%20outputs/transform) or [**predict**](#/job%20outputs/predict) new rows.

With no file at hand, start at 3: its other examples run as they stand.
"""

# Bodies and responses that no route declares to FastAPI.
_UNDECLARED_MODELS = (JobRequest, FromJob, ToVersion, Renaming, SpecBody, ProblemDetails, RefusedPromotion, TablePage)
_BINARY = {"type": "string", "format": "binary"}
# Without an example, Swagger UI would send the word `string`.
_FILE_SCHEMA = _BINARY | {
    "description": "Delimited text, a workbook, Parquet, Feather, JSON, Stata, SPSS or SAS, also in gzip or zip.",
    "examples": [""],
}
# Options that few callers need. They are flagged `x-rare`, so that the docs page can list the common ones first.
_RARE_OPTIONS = {*ReadOptions.model_fields, "index", "escape_formulas", "bom", "Idempotency-Key"}
# The values that Swagger UI fills in, by (operation id, option). They keep a response short, or turn it into a link.
_OPTION_EXAMPLES = {
    ("create_job", "limit"): 3,
    ("get_job", "limit"): 3,
    ("get_report", "download"): True,
    ("get_job_pipeline", "download"): True,
}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _example_rows() -> list[dict[str, Any]]:
    """Return 30 made-up rentals for the examples, with one missing value. The remainders stand in for random noise."""
    rows = []
    for n in range(30):
        area = 35 + n * 37 % 61
        district = ("centre", "harbour", "hills")[n % 3]
        rent = 200 + 9 * area + 120 * (district == "centre") + n * 53 % 170
        rows.append({"area": None if n == 4 else area, "district": district, "rent": rent})
    return rows


_EXAMPLE_STEPS = {
    "impute": {"method": "mean"},
    "outliers": {"method": "iqr"},
    "scaler": {"method": "robust"},
    "split": {"strategy": "holdout", "test_size": 0.2, "folds": 5},
}
_JOB_EXAMPLES = {
    name: {"summary": summary, "value": value}
    for name, summary, value in (
        ("rows", "Rows sent with the job", {"spec": {"target": "rent"}, "data": _example_rows()}),
        ("dataset", "An uploaded dataset", {"dataset_id": "PASTE THE DATASET'S ID", "spec": {"target": "rent"}}),
        (
            "steps",
            "Impute, outliers, scaler and split",
            {"spec": {"target": "rent"} | _EXAMPLE_STEPS, "data": _example_rows()},
        ),
        (
            "auto",
            "Choose automatically",
            {"spec": {"target": "rent", "search": {"auto": True}}, "data": _example_rows()},
        ),
    )
}
_FORM_SCHEMAS = {
    "FileForm": {
        "type": "object",
        "description": "A file in a form.",
        "properties": {"file": _FILE_SCHEMA},
        "required": ["file"],
    },
    "JobForm": {
        "type": "object",
        "description": "A file and a spec in a form.",
        "properties": {
            "file": _FILE_SCHEMA,
            "spec": {"type": "string", "description": "The spec, as JSON.", "examples": ['{"target": "rent"}']},
            "test_dataset_id": {
                "type": "string",
                "description": "A dataset that takes the place of the test part.",
                "examples": [""],
            },
        },
        "required": ["file", "spec"],
    },
}


def _body(description: str, content: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    return {"requestBody": {"required": required, "description": description, "content": content}}


TABLE_BODY = _body(
    "A table: the file itself under any content type, or a form with a `file` part. "
    'JSON may also be a list of records, such as `[{"area": 52, "district": "hills"}]`.',
    {
        "multipart/form-data": {"schema": _ref("FileForm")},
        # The list of records is not in the schema: generated clients cannot tell a list from the other bodies.
        "application/json": {
            "schema": _ref("InlineTable"),
            "example": {"columns": ["area", "district"], "data": [[52, "hills"], [None, "centre"]]},
        },
        "application/octet-stream": {"schema": _FILE_SCHEMA},
    },
)
_TABLE_REQUEST = TABLE_BODY["requestBody"]
NEW_ROWS_BODY = _body(
    f"{_TABLE_REQUEST['description']} With `dataset_id`, send no body.", _TABLE_REQUEST["content"], required=False
)
JOB_BODY = _body(
    "JSON with `spec` and either `dataset_id` or `data`; or a form with `file` and `spec`.",
    {
        "application/json": {
            "schema": _ref("JobRequest"),
            "examples": _JOB_EXAMPLES,
        },
        "multipart/form-data": {"schema": _ref("JobForm")},
    },
)
RENAMING_BODY = _body("The new name.", {"application/json": {"schema": _ref("Renaming")}})
SPEC_BODY = _body("The spec to try.", {"application/json": {"schema": _ref("SpecBody"), "example": {"spec": {}}}})
PIPELINE_BODY = _body(
    "A job's id with an optional `if_better`, an earlier version's number, or an exported pipeline.",
    {
        "application/json": {
            "schema": {"oneOf": [_ref("FromJob"), _ref("ToVersion"), _ref("FittedPipeline")]},
            "example": {"job_id": "PASTE THE JOB'S ID"},
        }
    },
)


def table_responses(*errors: int) -> dict[int | str, dict[str, Any]]:
    """Describe the responses of a route that returns a table as JSON or as a file, and has these error statuses."""
    files = {media_type: {"schema": _BINARY} for media_type in MEDIA_TYPES.values()}
    description = "The rows. For a file, the header `X-Foldwise-Warnings` lists the warnings' codes."
    content = {"application/json": {"schema": _ref("TablePage")}} | files
    return {200: {"description": description, "content": content}} | problem_docs(*errors)


def _spell_choices_as_enums(schemas: dict[str, Any]) -> None:
    """Rewrite each `const` inside an `anyOf` as an `enum` of one value, in place.

    For a field such as `32 or "all"`, openapi-python-client rejects the number if the word is a `const`.
    """
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            for choice in field.get("anyOf", ()):
                if "const" in choice:
                    choice["enum"] = [choice.pop("const")]


def _mark_options(paths: dict[str, Any]) -> None:
    """Flag the rarely needed query options with `x-rare`, and add the examples that Swagger UI fills in."""
    for operation in (operation for path in paths.values() for operation in path.values()):
        for option in operation.get("parameters", ()):
            if option["name"] in _RARE_OPTIONS:
                option["x-rare"] = True
            if example := _OPTION_EXAMPLES.get((operation["operationId"], option["name"])):
                option["example"] = example


def build_openapi(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's own document, completed with what it cannot infer. It is built once, and cached on `app`."""
    if app.openapi_schema is None:
        document = get_openapi(
            title=app.title,
            version=app.version,
            description=DESCRIPTION,
            routes=app.routes,
            tags=app.openapi_tags,
            license_info={"name": "MIT", "identifier": "MIT"},
            separate_input_output_schemas=False,
        )
        models = [(model, "validation") for model in _UNDECLARED_MODELS]
        _, undeclared = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
        schemas = undeclared["$defs"] | _FORM_SCHEMAS | document["components"]["schemas"]
        # `Job.spec` is typed as plain JSON, so that the Python client need not import the steps. Show its real schema.
        schemas["Job"]["properties"]["spec"] = _ref("Spec") | {"description": "The spec with every default filled in."}
        # The workbench's formula editor suggests the function names in `x-functions`.
        functions = [name for name in FUNCTIONS if name.isidentifier() and not keyword.iskeyword(name)]
        schemas["Spec"]["properties"]["derive"]["x-functions"] = sorted(functions)
        _spell_choices_as_enums(schemas)
        _mark_options(document["paths"])
        document["components"]["schemas"] = dict(sorted(schemas.items()))
        app.openapi_schema = document
    return app.openapi_schema
