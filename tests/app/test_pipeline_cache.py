"""Loading pipelines once, and sizing the work on new rows."""

import asyncio
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise_server.serving.pipeline_cache import LoadedPipeline, PipelineCache
from foldwise_server.serving.text_cost import max_characters, pattern_ops
from tests.support import eventually, ok


def load_together(cache, keys, megabytes=1, failures=0):
    """Ask for all keys at once, and return the answers and the keys that were really loaded."""
    loads = []

    async def ask(key):
        async def load():
            loads.append(key)
            await asyncio.sleep(0.01)
            if len(loads) <= failures:
                raise ConnectionError
            return LoadedPipeline(key, megabytes, 0, 0, 0)

        return (await cache.get_or_load(key, load)).pipeline

    async def ask_all():
        return await asyncio.gather(*map(ask, keys), return_exceptions=True)

    return asyncio.run(ask_all()), loads


@pytest.mark.parametrize("megabytes", [1, 99], ids=["fits in the cache", "too large to keep"])
def test_concurrent_requests_share_one_load(megabytes):
    assert load_together(PipelineCache(10), "ab" * 40, megabytes) == (list("ab" * 40), ["a", "b"])


def test_the_next_request_loads_when_the_first_hangs_up():
    answers, loads = load_together(PipelineCache(10), "aaa", failures=1)
    assert (type(answers[0]), answers[1:], loads) == (ConnectionError, ["a", "a"], ["a", "a"])


def test_the_least_recently_used_pipeline_is_dropped():
    cache = PipelineCache(2)
    assert [load_together(cache, key)[1] for key in "abacab"] == [["a"], ["b"], [], ["c"], [], ["b"]]


@given(st.text("a, é上ﷺ㍿ﬃ"), st.sampled_from(["utf-8", "gb18030", "raw_unicode_escape"]))
def test_the_character_bound_holds_after_normalisation(text, encoding):
    assert max_characters(text.encode(encoding)) >= len(unicodedata.normalize("NFKC", text))


def test_patterns_are_found_wherever_a_spec_has_them():
    spec = {"derive": {"e": "extract(t, 'a{2,10}')"}, "clean": [{"pattern": "(b{3}){5}"}], "target": "pattern"}
    assert pattern_ops(spec) == 21 * 10 + 9 * 15


def test_a_long_cell_and_a_costly_pattern_stay_out_of_the_api(api):
    spec = {"derive": {"e": "extract(t, '(" + "[ab]{0,1000}" * 8 + "z)')"}, "features": ["e", "x"]}
    job = api.run(pd.DataFrame({"t": ["az", "bz", "abz"] * 3, "x": range(9)}), spec)
    cell = "".join(f"{n * n:b}" for n in range(400)).translate(str.maketrans("01", "ab")) + "z"
    eventually(lambda: not api.process.children())
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(api.post, job["links"]["transform"], json=[{"t": cell, "x": 1}])
        eventually(lambda: api.process.children() or answer.done())
        assert not answer.done(), "no child process was started"
    ok(answer.result())
