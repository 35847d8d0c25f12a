"""The report as text."""

import html
import math
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from service_core.report.commentary import on_bias_and_noise
from service_core.report.numbers import data_value, growth, number, percent
from service_core.report.search import explanation
from tests.support import QUICK, ROOT, awkward_report, curve, customers, run


def report(table, spec):
    return run(table, spec).report()


@pytest.mark.parametrize(
    "spec, words",
    [
        ({}, ["No cell was changed"]),
        ({"target": "city", "split": {"folds": None}}, ["A: Cork", "Class by class"]),
        ({"target": "spend", "split": {"strategy": "loo"}} | QUICK, ["Errors on held-out rows"]),
        (
            {"target": "spend", "model": {"method": "gradient_descent", "epochs": 9}, "learning_curve": {},
             "search": {"grid": {"model.learning_rate": [0.01, 0.1, 99]}}, "bias_variance": {"rounds": 5}},
            ["Verdict", "Bias, variance and noise", "The trade-off", "Training rows", "Epoch", "diverged"],
        ),
    ],
)  # fmt: skip
def test_the_report_shows_what_the_job_has(spec, words):
    page = report(customers().assign(flat=1.0), spec)
    assert [word for word in words if word not in page] == []


def test_the_report_keeps_text_as_text():
    page = awkward_report()
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and "流失" in page and "src=" not in page


def test_importance_and_unused_columns_come_before_the_scores():
    page = report(customers().assign(customer_id=range(200)), {"target": "left"})
    places = [
        page.index(words) for words in ("Which columns matter", "customer_id", "<h2>Scores", "Which threshold to use")
    ]
    assert places == sorted(places)


def test_without_a_target_a_serious_warning_leads_and_no_model_is_mentioned():
    table = customers()
    table.loc[:19, "age"] = -999
    text = report(table, {}).partition("<body>")[2].partition('<details class="spec">')[0]
    assert text.index("-999 looks like") < text.index("Rows read")
    assert [word for word in ("was cleaned", "raining", "model", "Missing values become") if word in text] == []


@pytest.mark.parametrize("spec, count", [({}, 0), ({"power": {"method": "log", "columns": ["income"]}}, 1)])
def test_a_second_histogram_is_drawn_only_where_the_shape_changed(spec, count):
    assert report(customers(gaps=0), {"target": "spend"} | QUICK | spec).count("<h3>As the model gets it") == count


def test_dates_and_units_are_shown_as_such():
    page = report(ROOT / "examples/rentals.csv", {"target": "rent"} | QUICK)
    assert (
        re.search(r"Missing values become 2025-\d\d-\d\d", page)
        and re.search(r"off by [\d.]+ €", page)
        and "rentals.csv" in page
    )


def test_a_grid_with_null_has_its_trade_off_and_a_named_winner():
    spec = {"target": "spend", "model": {"method": "tree"}, "search": {"grid": {"model.max_depth": [None, 3]}}}
    page = report(
        customers(gaps=0).assign(spend=lambda rows: rows.spend + 40 * np.sin(range(200))),
        spec | {"bias_variance": {"rounds": 3}},
    )
    assert "Variance, on its own scale" in page and "The winner, model.max_depth = 3," in page


def text_of(page):
    body = page.partition("<body>")[2].partition('<details class="spec">')[0]
    return re.sub(r"\s+", " ", html.unescape(re.sub(r"<[^>]+>", "", body)))


def test_a_cleaning_report_lists_every_column_with_the_worst_first():
    table = customers(gaps=0).assign(cabin=[f"C{n}" if n % 4 == 0 else None for n in range(200)], id=range(200))
    table.loc[:19, "age"] = -200
    table.loc[:169, "visits"] = -200
    page = report(table, {})
    names = re.findall(r'<span class="name"><b>(.*?)</b>', page)
    assert names[:3] == ["visits", "cabin", "age"] and sorted(names) == sorted(table.columns)
    assert "85.0% of 'visits'" in text_of(page) and "85% is -200" in text_of(page)
    assert not re.search("model|feature|training", text_of(page), re.IGNORECASE)


@pytest.mark.parametrize(
    "spec, headline",
    [
        ({}, "No cell was changed, and no row was removed."),
        ({"impute": {"method": "median", "columns": ["age"]}}, "Cleaning changed 3 cells in 1 column."),
        ({"derive": {"twice": "age * 2"}}, "Cleaning added 1 column."),
        (
            {"clean": {"method": "range", "columns": ["visits"], "min": 0, "action": "drop_rows"}},
            "Cleaning removed 2 rows.",
        ),
    ],
)
def test_a_cleaning_headline_says_only_what_happened(spec, headline):
    table = customers(gaps=0)
    table.loc[:2, "age"] = np.nan
    table.loc[5:6, "visits"] = [-0.5, -0.7]
    assert run(table, spec).result.headline == headline


def recomputed(formula, x):
    """Evaluate a formula as a reader would, from its text alone."""
    text = formula.translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹−", "-0123456789-")).replace("×10", "e").replace("×", "*")
    text = re.sub(r"(?<=\d),(?=\d)", "", text).replace("^", "**").replace("≥", ">=").replace(", else", " else")
    return eval(text, {"x": x, "ln": math.log})


@pytest.mark.parametrize("method", ["yeo_johnson", "box_cox", "log"])
def test_the_formulas_recompute_each_cell(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.integers(2006, 2011, 200), "built": 2010 - rng.gamma(2, 15, 200).round()})
    table = table.assign(area=rng.lognormal(7, 1, 200), change=rng.gamma(2, 1, 200) - (method == "yeo_johnson"))
    job = run(table.assign(y=rng.normal(size=200)), {"target": "y", "power": {"method": method}} | QUICK)
    ready = job.data("train")
    for entry in job.report().split('<details class="column">')[1:]:
        name = re.search("<b>(.*?)</b>", entry)[1]
        values = table[name][ready.index].astype(float)
        for formula in re.findall('<span class="formula">(.*?)</span>', entry):
            values = values.map(partial(recomputed, html.unescape(formula)))
        assert list(values) == approx(list(ready[name]), abs=0.01)


def test_a_column_that_a_power_collapses_has_a_second_histogram():
    porch = np.where(np.arange(200) % 12 == 0, np.linspace(40, 400, 200), 0)
    spec = {"target": "spend", "power": {"method": "yeo_johnson", "columns": ["porch"]}} | QUICK
    assert report(customers(gaps=0).assign(porch=porch), spec).count("<h3>As the model gets it") == 1


def test_the_advised_threshold_does_what_the_report_says():
    table = customers(1500).drop(columns="spend")
    table["left"] = table.left.where(np.random.default_rng(0).random(1500) < 0.5, "no")
    spec = {"target": "left"} | QUICK
    recall, threshold = re.search(r'it finds (\d+)%.*?"threshold": ([\d.]*\d)', text_of(report(table, spec))).groups()
    followed = run(table, spec | {"threshold": float(threshold)})
    assert followed.result.cv.scores["recall"].pooled == approx(int(recall) / 100, abs=0.005)
    assert "No other threshold" in followed.report()


def test_auto_says_why_it_won_in_percent_of_the_default():
    job = run(curve(np.sin, 0.2, 120), {"target": "y", "search": {"auto": True}} | QUICK)
    search = job.result.search
    winner = next(each for each in search.candidates if each.params == search.best)
    text = text_of(job.report())
    assert f"is {1 - winner.score / search.candidates[0].score:.0%} better than that of the default" in text
    assert not re.search(r"\de[-−+]\d", text)


def test_a_grid_names_the_candidates_that_are_as_good_and_the_simplest():
    job = run(customers(), {"target": "spend", "search": {"grid": {"model.alpha": [0.001, 0.01, 8, 9999]}}} | QUICK)
    winner = job.result.search.best
    search = job.result.search.model_copy(update={"fold_winners": [{"model.alpha": 9999}] * 5})
    text = explanation(search)
    assert winner != {"model.alpha": 8} and "least closely, is model.alpha = 8." in text
    assert "9999" not in text and "No fold chose the winner" in text


def test_a_test_score_outside_its_interval_is_explained():
    table = customers(gaps=0)
    spec = {"target": "spend"} | QUICK
    table.loc[run(table, spec).data("test").index[0], "spend"] += 100
    assert "worse than the interval" in text_of(report(table, spec))


def test_a_noise_bound_above_the_error_is_not_quoted_beside_underfit():
    job = run(curve(np.sin, 0.2), {"target": "y", "bias_variance": {"rounds": 3}})
    parts = job.result.bias_variance
    loose = parts.decomposition.model_copy(update={"noise_at_most": 9, "bias_squared_at_least": 0})
    text = on_bias_and_noise(
        job.result.model_copy(update={"bias_variance": parts.model_copy(update={"decomposition": loose})})
    )
    assert parts.diagnosis.verdict == "underfit" and "not all of the error is noise" in text and "at most" not in text


def test_expectations_are_listed_with_the_failed_first():
    rules = [{"method": "not_null", "columns": [name], "severity": "warning"} for name in ("plan", "age")]
    section = text_of(report(customers(), {"expect": rules})).partition("Expectations")[2]
    assert re.search("1 of 2 rules passed.*failed'age' must not.*passed'plan' must not", section)


@pytest.mark.parametrize(
    "formatted, text",
    [
        (growth(71723.9), "×72,000"),
        (growth(0.31), "+31%"),
        (number(450_495_166_585_674), "450.5 tn"),
        (number(8.67e-6), "8.67×10⁻⁶"),
        (number(-0.000309), "−0.000309"),
        (number(-0.0), "0"),
        (percent(0.9996), ">99.9%"),
        (data_value(2008), "2008"),
    ],
)
def test_numbers_are_readable(formatted, text):
    assert formatted == text


def test_a_printed_run_has_the_verdict_the_bias_and_the_variance():
    job = run(customers(), {"target": "spend", "bias_variance": {"rounds": 3}})
    parts = job.result.bias_variance.decomposition
    lines = [
        "Verdict: good",
        f"Bias² + noise: {parts.bias_squared_plus_noise:.2f}",
        f"Variance: {number(parts.variance)}",
    ]
    assert [line for line in lines if line not in repr(job)] == []


def test_each_effect_has_a_sentence_on_its_direction():
    table = customers(600, gaps=0).drop(columns="spend")
    table["calm"] = -table.pop("visits").round()
    text = text_of(report(table, {"target": "left", "bias_variance": {"rounds": 2}}))
    assert re.search(r"ageFrom [\d.]+ to [\d.]+, the probability of left = yes rises", text)
    assert re.search(r"calmFrom −\d+ to −\d+, the probability of left = yes falls", text)
    assert "is highest for 'Oslo'" in text


@pytest.mark.parametrize(
    "decision, words",
    [
        ({"costs": {"false_positive": 1, "false_negative": 4}}, "from a probability of 0.2. .* a miss costs 4"),
        ({"threshold": "f1"}, "tuned for the best F1"),
    ],
)
def test_a_chosen_threshold_is_explained_and_not_second_guessed(decision, words):
    text = text_of(report(customers(), {"target": "left"} | QUICK | decision))
    assert re.search(words, text) and "in use" in text and "To balance" not in text


def test_error_rates_by_group_name_the_extremes():
    job = run(customers(600), {"target": "left", "score_by": ["plan"]} | QUICK)
    (low, worst), (high, best) = sorted((group.scores["recall"], group.value) for group in job.result.cv.by["plan"])
    assert f"recall runs from {low:.0%} for '{worst}' to {high:.0%} for '{best}'" in text_of(job.report())


@pytest.mark.parametrize(
    "spec",
    [
        {"duplicates": {"key": ["city"], "similarity": 0.8}},
        {"target": "left", "search": {"grid": {"model.method": ["logistic", "tree"]}}} | QUICK,
    ],
)
def test_sentences_have_spaces_between_them(spec):
    paragraphs = re.findall(r"<p[ >].*?</p>", report(customers(), spec), re.DOTALL)
    texts = [re.sub(r"<[^>]+>", "", paragraph) for paragraph in paragraphs]
    assert [text for text in texts if re.search(r"\.[A-Z“]|\.\d+\.\d", text)] == []


def test_the_table_of_scores_has_the_baseline_of_the_top():
    page = report(customers(), {"target": "spend"} | QUICK)
    at_the_top = re.findall(r"the baseline gives ([^<]+)", page)
    assert len(at_the_top) == 2 and set(at_the_top) <= set(re.findall(r'data-label="Baseline">([^<]+)', page))


def test_reformatted_cells_are_told_from_changed_ones_in_the_same_words():
    text = text_of(report(pd.DataFrame({"power": [f"{n} bhp" for n in range(60, 90)]}), {}))
    assert "0 cells changed, 30 reformatted" in text and "reformatted 30 cells in 'power' without changing" in text
