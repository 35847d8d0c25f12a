"""The source of docs/warnings.md: what each warning code means, and what to do about it.

Running this module prints that page. The message of an actual warning is written by the code that raises it.
"""

from typing import NamedTuple

from service_core.codes import WarningCode


class Explanation(NamedTuple):
    meaning: str
    action: str


_READING: dict[WarningCode, Explanation] = {
    "rows_skipped": Explanation(
        "Titles, notes, totals or empty rows were not read as data.",
        "Check the lines that it names. If they are data, send the option that it gives, such as `keep_footer=true`.",
    ),
    "total_kept": Explanation(
        "A row may be a total, but was kept because that is not certain.",
        "If it is a total, end the table above it with `last_row`, or delete it from the file.",
    ),
    "row_kept": Explanation(
        "A row at the edge of the table is unlike the others, but was kept.",
        "If it is not data, send the `first_row` or `last_row` that it gives.",
    ),
    "column_renamed": Explanation(
        "The header repeats a name, so the later columns got a suffix.", "Use the new names in the spec."
    ),
    "no_header": Explanation(
        "The first row looks like data, so the columns were numbered.", "If it is the header, send `header`."
    ),
    "short_rows": Explanation(
        "Some lines have fewer fields than the header, and their last cells are missing.",
        "Check that the file is complete.",
    ),
    "other_sheets": Explanation("The workbook has sheets that were not read.", "Send `sheet` to read another."),
    "unparsed_cell": Explanation(
        "Cells could not be read as their column's type, and became missing.",
        "Correct them, list them in `missing_values`, or set the column's `type`.",
    ),
    "ambiguous_missing": Explanation(
        "`NA`, `None` or `Null` was kept as a label, since it can be a real one.",
        "If it means missing, add it to `missing_values`.",
    ),
    "ambiguous_number": Explanation(
        "The mark in a number such as `1.250` may separate decimals or thousands, the numbers may be codes, or new "
        "rows may be on another scale than training's.",
        "Send `decimal`, set the column's `type` to category, or write the cells as the message says.",
    ),
    "ambiguous_date": Explanation(
        "The order of day and month is not certain, or a column may hold either dates or codes.",
        "Send `day_first`, or set the column's `type` or `format`.",
    ),
    "swapped_dates": Explanation(
        "A spreadsheet has probably exchanged day and month in some cells. They were read as stored.",
        "Apply the fix, which exchanges them back.",
    ),
    "converted_to_utc": Explanation("Times with an offset were converted to UTC.", "Read their hours as UTC."),
    "units_converted": Explanation(
        "Cells in several units were converted to one.", "To choose the unit, set the column's `unit`."
    ),
    "unit_assumed": Explanation(
        "Cells without a unit were taken to be in the column's unit.", "Check that they are, or write their units."
    ),
    "mixed_units": Explanation(
        "Cells have a unit that cannot be converted to the column's, and became missing.",
        "Convert them in the file, or set the column's `type` to category.",
    ),
}

_DATA: dict[WarningCode, Explanation] = {
    "column_ignored": Explanation(
        "A column is not a feature, for example because it is an identifier or free text.",
        "To use it, give it the `role` feature.",
    ),
    "task_assumed": Explanation(
        "A target with a few whole numbers was treated as a regression target.",
        "If they are classes, set `task` to classification.",
    ),
    "rows_left_out": Explanation(
        "Rows without a target, or without a time under a time split, were not used.",
        "Check that you expect this many missing values.",
    ),
    "undefined_value": Explanation(
        "A formula has no value in some rows, as after a division by 0.", "Handle the case with `where` in the formula."
    ),
    "duplicate_rows": Explanation(
        "Rows are repeated. The message says whether they were dropped, or kept together in one fold.",
        "To decide yourself, set `duplicates.action`.",
    ),
    "similar_rows": Explanation(
        "Many rows are near copies of others in their names or addresses.",
        "Apply the fix, which groups them and deletes nothing.",
    ),
    "conflicting_rows": Explanation(
        "Rows with the same key disagree in other columns.", "Correct them, or merge them with the fix."
    ),
    "similar_labels": Explanation(
        "Labels that differ slightly may mean the same. They were not merged.", "Check them, and apply the fix if so."
    ),
    "train_test_overlap": Explanation(
        "Rows that are being scored were also trained on, so the scores are optimistic.",
        "Remove them from the test table or the batch.",
    ),
    "imbalance": Explanation(
        "One class is rare, so accuracy looks good even for a useless model.",
        "Judge by recall, precision or ROC AUC, and choose a `threshold`.",
    ),
    "rare_class": Explanation(
        "A class has too few rows to be in every fold.", "Merge it with another, leave it out, or use fewer folds."
    ),
    "sentinel": Explanation(
        "A value such as -999 or 9999-12-31 looks like a code for missing.",
        "Apply the fix, which adds it to the column's `missing_values`.",
    ),
    "target_leak": Explanation(
        "A feature gives the target away, or is suspiciously strong.",
        "If it is not known when a prediction is needed, leave it out with the fix.",
    ),
    "possible_groups": Explanation(
        "Rows that share a value, such as a patient, are alike. The score applies only to groups seen in training.",
        "If you will predict new groups, split by group. If you will forecast known ones, split by time.",
    ),
    "time_order": Explanation(
        "The rows form a series in time, and shuffled folds let the model see the future.",
        "If you will predict later rows, split by time.",
    ),
    "row_order": Explanation(
        "Neighbouring rows are alike, as if the file were ordered by a group or a time that has no column.",
        "Add that column and split by it, or use unshuffled folds.",
    ),
    "expectation_failed": Explanation(
        "An `expect` rule of severity `warning` failed.", "Correct the rows that it names, or loosen the rule."
    ),
}

_FITTING: dict[WarningCode, Explanation] = {
    "empty_column": Explanation(
        "A column has no values.", "Leave it out. If it holds formulas, open and save the workbook first."
    ),
    "no_spread": Explanation(
        "A column is constant or nearly so, and a scaler or an outlier rule skipped it.",
        "Usually nothing. A constant column can be left out.",
    ),
    "too_few_rows": Explanation(
        "A column has too few values for any z-score to pass the limit.", "Use the `iqr` or `mad` rule."
    ),
    "many_rows_dropped": Explanation(
        "Rules dropped so many rows that the rest may not represent the data.",
        "Check the rules' bounds and units, or impute instead of dropping.",
    ),
    "many_cells_filled": Explanation(
        "Over 30% of a column was imputed.", "Add the `impute` rule's `indicator`, or leave the column out."
    ),
    "levels_pooled": Explanation(
        "The rarest levels of a category share the column `other`.", "Raise `max_levels`, or use `target` encoding."
    ),
    "not_converged": Explanation(
        "The model stopped before it converged.", "Raise its `max_iter` or `epochs`, and keep the scaler on."
    ),
    "model_too_large": Explanation(
        "The model was scored but not stored, so the pipeline cannot predict.",
        "Use fewer or smaller trees, or `boosting`.",
    ),
}

_EVALUATION: dict[WarningCode, Explanation] = {
    "nothing_scored": Explanation(
        "The job has no folds, or no test rows that can be scored.", "Set `split.folds`, or raise `test_size`."
    ),
    "wild_prediction": Explanation(
        "Predictions lie far outside the training targets, or were clipped by `prediction_range`.",
        "Look for a wrong value or unit in the rows that it names. An `outliers` rule limits their effect.",
    ),
    "biased_total": Explanation(
        "Because of a `target_transform`, the predictions do not add up to the true total.",
        "If you will sum or average them, remove the transform.",
    ),
    "class_never_predicted": Explanation(
        "One of the classes is never, or hardly ever, predicted for the held-out rows.",
        "For two classes, set `threshold` or `costs`. For more, use `balance`.",
    ),
    "undefined_score": Explanation(
        "A metric is null, for example ROC AUC in a fold with one class.", "Read `pooled`, or use fewer folds."
    ),
    "unstable_interval": Explanation(
        "A few rows make most of the loss, so the scores' intervals are likely too narrow.",
        "Check those rows in the held-out predictions, and prefer the mean absolute error.",
    ),
    "candidate_failed": Explanation(
        "Some candidates of a search could not be fitted.", "Read each one's `error` in `search.candidates`."
    ),
    "resample_failed": Explanation(
        "Some of the fits for the variance estimate or for a curve failed, and were left out.",
        "Deal with the cause that it names, or raise `bias_variance.rounds`.",
    ),
    "low_coverage": Explanation(
        "The prediction intervals cover fewer rows than their level says.",
        "Treat them as too narrow. Retrain on more rows, or on more recent ones.",
    ),
}

_NEW_ROWS: dict[WarningCode, Explanation] = {
    "missing_inputs": Explanation(
        "A feature that was complete in training is missing, or a row has no inputs at all.",
        "Check that the values were sent. A `not_null` expectation refuses such rows.",
    ),
    "unseen_level": Explanation(
        "A label did not occur in training.", "Map it to a known label with a `clean` rule, or retrain."
    ),
    "out_of_range": Explanation(
        "A value lies far outside its training range.", "Check its unit. If it is right, trust its prediction less."
    ),
    "drift": Explanation(
        "The batch is distributed unlike the training rows.",
        "Run `check` to see by how much. Find the cause, and retrain if the change is real.",
    ),
    "rule_broken": Explanation(
        "A row breaks a `clean` rule that dropped such rows in training. It was kept, with those cells missing.",
        "Correct the row, or filter it out of the answer.",
    ),
    "zone_assumed": Explanation(
        "Times have a UTC offset here and had none in training, or the reverse.",
        "Write times as they were written in training.",
    ),
    "not_invertible": Explanation(
        "`inverse_transform` cannot undo some steps, such as imputation.", "Keep the original rows if you need them."
    ),
    "no_interval": Explanation(
        "The job had no folds, so `lower` and `upper` are null.", "Run the job again with `split.folds`."
    ),
    "overlap_unchecked": Explanation(
        "The pipeline has no record of its training rows, so overlap with these rows is unknown.",
        "Make sure yourself that these rows are new.",
    ),
}

CATALOGUE = {
    "Reading a file": _READING,
    "The data": _DATA,
    "Fitting": _FITTING,
    "Evaluation": _EVALUATION,
    "New rows": _NEW_ROWS,
}

_INTRODUCTION = """\
<!-- Generated by: python -m service_core.warning_catalogue > docs/warnings.md -->
# Warnings

Datasets, profiles, jobs and answers for new rows carry warnings. This page says what each one means, and what to do.

    {"code": "sentinel", "severity": "serious", "columns": ["age"],
     "message": "-999 looks like a code for missing in 'age': it is 10.0% of 'age', whose nearest other value is 18.",
     "fix": {"columns": {"age": {"missing_values": [-999]}}}}

| Field | Meaning |
|---|---|
| `code` | A stable name, for programs. The `message` may change between releases |
| `severity` | `info` is a note, and `warning` is worth checking. `serious` makes a job's verdict `suspect` |
| `fix` | If present, the keys to replace in the spec. A job's fix keeps your other settings, so `spec \\| fix` runs |

Options that you *send* are [reading options](reading.md#options). Keys that you *set* are in [the spec](spec.md).
"""


def as_markdown() -> str:
    """Return the text of docs/warnings.md."""
    lines = [_INTRODUCTION]
    for stage, explanations in CATALOGUE.items():
        lines += [f"## {stage}", "", "| Code | What it means | What to do |", "|---|---|---|"]
        lines += [f"| `{code}` | {meaning} | {action} |" for code, (meaning, action) in explanations.items()]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_markdown(), end="")
