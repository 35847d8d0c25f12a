import json
import re
import shutil
import subprocess

import pandas as pd
import pytest

from tests.support import BIN, ROOT, customers, environment, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def foldwise(folder, *arguments, **settings):
    command = [BIN / "foldwise", *arguments]
    return subprocess.run(command, cwd=folder, env=environment(folder, **settings), capture_output=True, text=True)


def test_run_writes_everything_and_replaces_nothing_unasked(tmp_path):
    customers().to_csv(tmp_path / "train.csv", index=False)
    done = foldwise(tmp_path, "run", "train.csv", "--target", "spend", "--out", "out")
    assert done.returncode == 0 and "cross-validated" in done.stdout
    assert (
        len(pd.read_csv(tmp_path / "out/train.csv"))
        == json.loads((tmp_path / "out/result.json").read_text())["rows"]["train"]
    )
    assert "--force" in foldwise(tmp_path, "run", "train.csv", "--out", "out").stderr
    assert "an input" in foldwise(tmp_path, "run", "train.csv", "--out", ".", "--force").stderr


def test_unsafe_or_broken_settings_stop_the_start(tmp_path):
    assert "--no-auth" in foldwise(tmp_path, "serve", "--host", "0.0.0.0").stderr
    done = foldwise(tmp_path, "serve", API_KEYS="team:tiny")
    assert done.returncode == 2 and "FOLDWISE_API_KEYS" in done.stderr and "tiny" not in done.stderr


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:bash|python|json)")], ids=lambda page: page.name
)
def test_the_documented_examples_run(api, page, tmp_path):
    """`bash` and `python` blocks run in order, and must print the lines of the `output` blocks.

    `json` blocks are specs for the example table. `console` blocks are only shown.
    """
    if "curl" in "".join(blocks(page, "bash")) and not shutil.which("curl"):
        pytest.skip("needs curl")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    env = environment(tmp_path) | {"no_proxy": "127.0.0.1"}
    env["PATH"] = f"{BIN}:{env['PATH']}"
    strict = 'set -euo pipefail; curl() { command curl --fail-with-body "$@"; }\n'
    printed = ""
    for language, command in (("bash", ["bash", "-c"]), ("python", [BIN / "python", "-c"])):
        if script := "".join(blocks(page, language)).replace("127.0.0.1:8000", api.base_url.netloc.decode()):
            script = strict + script if language == "bash" else script
            done = subprocess.run([*command, script], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0 and '"state":"failed"' not in done.stdout, (
                done.stdout[-1000:] + done.stderr[-2000:]
            )
            printed += " ".join(done.stdout.split())
    shown = [" ".join(line.split()) for block in blocks(page, "output") for line in block.splitlines()]
    assert [line for line in shown if line not in printed] == [], printed[-3000:]
    for spec in blocks(page, "json"):
        assert run(ROOT / "examples/rentals.csv", json.loads(spec)).result.rows.read == 244
