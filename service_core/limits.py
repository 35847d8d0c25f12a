"""Fixed upper limits, which keep one request or job from exhausting the service's time or memory.

Every constant is a maximum, set above real use. docs/operations.md lists them for users.
"""

# Sizes, in units of 2^20 bytes
UPLOAD_MB = 512  # an uploaded file, also once it is unpacked; the default of the setting `max_upload_mb`
SPEC_MB = 1  # a job's spec, as JSON
PIPELINE_MB = 128  # a fitted pipeline that is stored under a name
MODEL_MB = 100  # a fitted model, as JSON; a larger one is scored, but not stored

# The spec
RULES = 1_000  # in all steps together
FORMULAS = 200  # derived columns
FORMULA_CHARACTERS = 1_000  # of one formula or regular expression
MADE_TEXT_CHARACTERS = 10_000  # of a cell that a formula or a text replacement produces
BLEND_MEMBERS = 20  # models whose predictions are averaged

# Tables
COLUMNS = 10_000  # of an input table
OUTPUT_COLUMNS = 20_000  # after encoding
OUTPUT_CELLS = 2_000_000_000  # rows times columns, after encoding
JSON_CELLS = 20_000_000  # in a response in JSON
CLASSES = 100  # of a classification target

# One job's evaluation
CANDIDATES = 200  # combinations in a grid search
AUTO_OPTIONS = 40  # pipelines that the automatic search tries
FITS = 20_000
HELD_OUT_PREDICTIONS = 500_000_000  # rows times cross-validation repeats times candidates

# Stored pipelines
EXPLAINED_FEATURES = 1_000  # for `explain`, which computes Shapley values
EXPLAINED_ROWS = 10_000  # in one request with `explain`
VERSIONS = 1_000  # under one name

# Methods whose cost grows faster than the size of their input
KNN_IMPUTE_ROWS = 20_000
ITERATIVE_IMPUTE_COLUMNS = 100
DBSCAN_ROWS = 50_000
SVM_ROWS = 50_000
SMOTE_LABEL_ROWS = 10_000  # for SMOTE on a table whose features are all categorical
SIMILARITY_ROWS = 300_000  # for finding near-duplicate rows
SIMILARITY_CHARACTERS = 20_000_000  # in all of the key cells that are compared to find near-duplicates
