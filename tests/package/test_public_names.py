"""What users see of the package: its names, in types and tracebacks, and their docstrings."""

import doctest
import inspect
import json
import pickle
import re
import subprocess
import sys

import pytest

import foldwise
from service_core.documents.base import Document
from tests.support import QUICK, ROOT, customers, run

PUBLIC = {name: getattr(foldwise, name) for name in foldwise.__all__ if name != "__version__"}
RESULT_TYPES = [name for name, value in PUBLIC.items() if inspect.isclass(value) and issubclass(value, Document)]
CALLABLES = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)} | {
    f"{owner}.{name}": method
    for owner in ("Client", "Pipeline", "Preprocessor", "ReadTable", "Run")
    for name, method in vars(PUBLIC[owner]).items()
    if inspect.isfunction(method) and not name.startswith("_")
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_belongs_to_the_package(name):
    assert f"{PUBLIC[name].__module__}.{PUBLIC[name].__qualname__}" == f"foldwise.{name}"


@pytest.mark.parametrize("name", RESULT_TYPES)
def test_help_lists_the_fields_of_a_result_type_and_its_schema_does_not(name):
    summary, _, attributes = PUBLIC[name].__doc__.partition("Attributes\n----------\n")
    assert summary.strip()
    assert re.findall(r"^\w+", attributes, re.MULTILINE) == list(PUBLIC[name].model_fields)
    assert "Attributes" not in json.dumps(PUBLIC[name].model_json_schema())


def test_a_published_type_keeps_the_descriptions_in_its_schema():
    assert foldwise.Notice.model_json_schema()["properties"]["code"]["description"]


def test_a_traceback_names_the_public_exception_though_it_was_never_imported(tmp_path):
    code = "import foldwise; foldwise.read(b'')"
    failed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert failed.stderr.splitlines()[-1].startswith("foldwise.Problem: The file is empty")


def test_a_pickle_names_the_public_type():
    assert b"cfoldwise\nRun\n" in pickle.dumps(run(customers(), {"target": "spend"} | QUICK), protocol=2)


@pytest.mark.parametrize("name", CALLABLES)
def test_help_explains_a_function_and_each_parameter(name):
    text = inspect.getdoc(CALLABLES[name]) or ""
    assert len(text.partition("\n")[0].split()) >= 5
    for parameter in inspect.signature(CALLABLES[name]).parameters.keys() - {"self"}:
        assert re.search(rf"`{parameter}`|^(\*\*|\w+, )?{parameter}( :|,|$)", text, re.MULTILINE), parameter


@pytest.mark.parametrize("name", ["read", "profile", "run", "Preprocessor"])
def test_a_docstrings_example_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"foldwise": foldwise}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
