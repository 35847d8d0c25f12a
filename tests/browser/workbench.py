"""Using the workbench as a person does: by labels, roles and what is painted."""

import io
import json

import pandas as pd
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect


class Workbench:
    def __init__(self, page, api):
        self.page = page
        self.api = api
        self.main = page.locator("main")

    def open(self, address=""):
        self.page.goto(f"{self.api.base_url}/#{address}")
        self.page.wait_for_selector("body[data-ready]", state="attached")
        return self

    def drop(self, content, label="A table", name="people.csv", encoding="utf-8"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False).encode(encoding)
        self.page.get_by_label(label, exact=True).set_input_files({"name": name, "mimeType": "", "buffer": content})

    def start(self, table, target=None, name="people.csv"):
        self.open().drop(table, name=name)
        expect(self.page.get_by_role("heading", level=1)).to_have_text(name)
        if target:
            self.field("Column to predict").select_option(label=target)
            self.page.get_by_label("Choose automatically").uncheck()

    def field(self, label):
        return self.page.get_by_label(label, exact=True).locator("visible=true")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).last.click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).last.click()

    def unfold(self, *summaries):
        for text in summaries:
            self.page.locator("summary", has=self.page.get_by_text(text, exact=True)).locator(
                "visible=true"
            ).last.click()

    def tick_columns(self, *names):
        self.page.locator(".picker > summary").locator("visible=true").last.click()
        for name in names:
            self.page.get_by_role("checkbox", name=name, exact=True).last.check()

    def run(self):
        self.press("Run")
        expect(self.page.get_by_role("link", name="Cleaned data")).to_be_visible()

    def shows(self, text):
        expect(self.main).to_contain_text(text, use_inner_text=True)

    @property
    def spec(self):
        return json.loads(self.page.locator("#spec-text").input_value())

    def download(self, button):
        with self.page.expect_download() as download:
            self.press(button)
        return download.value

    def wait_until_still(self):
        expect(self.page.locator("[aria-busy]")).to_have_count(0)

    def report_is_painted(self, title):
        heading = self.page.frame_locator("iframe").get_by_role("heading", level=1)
        expect(heading).to_contain_text(title)
        heading.scroll_into_view_if_needed()
        pixels = Image.open(io.BytesIO(self.page.screenshot(clip=heading.bounding_box()))).convert("L")
        return sum(pixels.histogram()[:100]) > 200

    def accessibility_violations(self):
        self.wait_until_still()
        found = Axe().run(self.page, options={"resultTypes": ["violations"], "iframes": False}).response["violations"]
        return [(each["id"], each["nodes"][0]["html"][:200]) for each in found]
