"""The workbench's main path in the system's own Firefox, which Playwright cannot drive. This uses WebDriver BiDi."""

import base64
import io
import json
import re
import shutil
import subprocess
from itertools import count

import pytest
from PIL import Image
from websockets.sync.client import connect

from tests.support import ROOT, eventually

pytestmark = pytest.mark.browser


class Firefox:
    def __init__(self, socket):
        self._socket = socket
        self._ids = count()
        self._tab = {}
        self.send("session.new", capabilities={})
        self._tab = {"context": self.send("browsingContext.create", type="tab")["context"]}

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": self._tab | params}))
        answer = json.loads(self._socket.recv(timeout=90))
        assert answer["type"] == "success", answer
        return answer["result"]

    def find(self, path, text):
        """Wait for an element with this text or label, and scroll to it."""
        locator = {"type": "xpath", "value": f'//{path}[.="{text}" or @aria-label="{text}" or @title="{text}"]'}
        node, *_ = eventually(lambda: self.send("browsingContext.locateNodes", locator=locator)["nodes"])
        element = {"sharedId": node["sharedId"]}
        self.call("(element) => element.scrollIntoView({ block: 'nearest' })", element)
        return element

    def call(self, function, element):
        result = self.send(
            "script.callFunction",
            functionDeclaration=function,
            arguments=[element],
            target=self._tab,
            awaitPromise=False,
        )
        return result["result"].get("value")

    def click(self, path, text):
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": self.find(path, text)}}
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self.send("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])

    def type(self, path, label, text):
        self.call("(element) => element.focus()", self.find(path, label))
        actions = [{"type": kind, "value": letter} for letter in text for kind in ("keyDown", "keyUp")]
        self.send("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def choose_file(self, label, path):
        self.send("input.setFiles", element=self.find("input", label), files=[str(path)])

    def share_of_dark_pixels(self, element):
        shot = self.send(
            "browsingContext.captureScreenshot", origin="document", clip={"type": "element", "element": element}
        )
        pixels = Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("L")
        return sum(pixels.histogram()[:100]) / (pixels.width * pixels.height)


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    log = tmp_path / "firefox.log"
    with log.open("w") as file:
        command = [program, "--headless", "--no-remote", "--profile", tmp_path, "--remote-debugging-port", "0"]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        address = eventually(lambda: re.search(r"ws://127.0.0.1:\d+(?=\s)", log.read_text()))[0]
        with connect(f"{address}/session", proxy=None, max_size=None) as socket:
            yield Firefox(socket)
    finally:
        process.kill()
        process.wait()


def test_from_a_file_to_a_prediction(firefox, api):
    firefox.send("browsingContext.navigate", url=str(api.base_url), wait="complete")
    firefox.choose_file("A table", ROOT / "examples/rentals.csv")
    firefox.type("select", "Column to predict", "rent")
    firefox.click("button", "Run")
    report = firefox.find("iframe", "The report")
    eventually(lambda: firefox.call("(frame) => frame.offsetHeight", report) > 1000)
    assert firefox.share_of_dark_pixels(report) > 0.002
    firefox.click("a", "Cleaned data")
    firefox.find("small", "was 388 sq ft · on reading")
    firefox.click("a", "New rows")
    firefox.choose_file("New rows", ROOT / "examples/new_rentals.csv")
    firefox.click("button", "Why? Row 2")
    assert "district" in firefox.call("(table) => table.innerText", firefox.find("table", "Reasons"))
