"""The package, as someone who installs it meets it."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest

from tests.support import QUICK, ROOT, Api, customers

FOLDERS = {"app": "foldwise_server", "foldwise": "foldwise", "service_core": "service_core"}
SOURCES = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    for path in [*SOURCES, "pyproject.toml", "README.md", "LICENSE"]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, folder / path)
    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=folder, check=True, capture_output=True)
    return zipfile.ZipFile(next(folder.glob("dist/*.whl")))


def test_the_wheel_holds_every_file_and_nothing_named_app(wheel):
    expected = {"/".join([FOLDERS[path.parts[0]], *path.parts[1:]]) for path in SOURCES}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def imported_packages(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_is_a_declared_dependency():
    def plain(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    declared = set(map(plain, tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]))
    imported = {name for path in SOURCES if path.suffix == ".py" for name in imported_packages(path)}
    foreign = imported - sys.stdlib_module_names - {"foldwise", "service_core"}
    providers = packages_distributions()
    assert {name for name in foreign if declared.isdisjoint(map(plain, providers.get(name, [name])))} == set()


def test_the_client_loads_nothing_heavy(tmp_path):
    code = "import sys, foldwise; foldwise.Client(); print({'sklearn', 'scipy', 'fastapi', 'dbos'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "set()"


def test_serving_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    for name in ("app", "numpy", "service_core"):
        (tmp_path / f"{name}.py").write_text("open('was_run', 'w')")
    monkeypatch.chdir(tmp_path)
    with Api(tmp_path) as api:
        api.run(customers(), {"target": "spend"} | QUICK)
    assert not (tmp_path / "was_run").exists()
