from typing import get_args

from service_core.codes import WarningCode
from service_core.warning_catalogue import CATALOGUE, as_markdown
from tests.support import ROOT


def test_every_warning_is_explained_once():
    assert sorted(code for stage in CATALOGUE.values() for code in stage) == sorted(get_args(WarningCode))


def test_the_page_is_current():
    page = (ROOT / "docs/warnings.md").read_text("utf-8")
    assert page == as_markdown(), "Run: python -m service_core.warning_catalogue > docs/warnings.md"
