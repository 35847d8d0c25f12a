"""docs/architecture.md, followed to the letter on a copy of the source."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

JOB = """
import json
import foldwise
spec = {"target": "y", "cap": {"method": "quantile", "share": 0.5}, "model": {"method": "median"}}
run = foldwise.run(b"x,y\\n1,1\\n2,2\\n3,4\\n4,8\\n50,16\\n", spec | {"split": {"strategy": "loo"}})
reloaded = foldwise.load(run.pipeline.model_dump(mode="json"))
rows = "x,y\\n" + "".join(f"{n},{n + n % 3}\\n" for n in range(30))
warnings = foldwise.run(rows.encode(), {"target": "y"}).result.warnings
print(json.dumps({
    "diagnostic": any("Without x" in item.message for item in warnings),
    "step": list(reloaded.transform(b"x\\n1\\n99\\n", stage="cleaned").x),
    "model": list(run.held_out_predictions().predicted),
    "metric": run.result.cv.scores["max_error"].pooled,
    "report": "Largest error" in run.report(),
}))
"""
IMPORTS = "from service_core.steps.cap import CapRule\nfrom service_core.models.median import Median\n"


def insert_above(path, marker, text):
    lines = path.read_text("utf-8").splitlines(keepends=True)
    position, line = next((n, line) for n, line in enumerate(lines) if line.lstrip().startswith(marker))
    lines.insert(position, line[: -len(line.lstrip())] + text)
    path.write_text("".join(lines), "utf-8")


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    shutil.copytree(ROOT / "service_core", folder / "service_core")
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    for path, code in re.findall(r"# New file: (\S+)\n(.*?)```", page, re.DOTALL):
        (folder / path).write_text(code, "utf-8")
    for path, marker, line in re.findall(r"# In (\S+), above `(.*)`\n(.*\n)```", page):
        insert_above(folder / path, marker, line)
    insert_above(folder / "service_core/pipeline/spec.py", "from service_core", IMPORTS)
    diagnostic = "from service_core.evaluation.diagnostics.first_feature import FirstFeature\n"
    insert_above(folder / "service_core/evaluation/diagnostics/registry.py", "from service_core", diagnostic)
    return json.loads(subprocess.check_output([sys.executable, "-c", JOB], cwd=folder))


@pytest.mark.parametrize(
    "part, expected",
    [("step", [1, 3]), ("model", [6, 6, 5, 3, 3]), ("metric", 13), ("report", True), ("diagnostic", True)],
)
def test_the_new_part_works(answers, part, expected):
    assert answers[part] == expected
