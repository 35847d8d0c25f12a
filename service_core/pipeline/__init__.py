"""The spec, its checks, the loop that fits its steps, and the fitted pipeline that is applied to new rows.

A job's spec (`spec`) says how to clean a table and which model to fit. `prepare` runs the steps before the train/test
split, `resolve` fills in the defaults, and `loop` and `training` fit the steps and the model. The result is stored as a
`FittedPipeline` (`saved`), which `transforming`, `predicting` and `batch_check` apply to new rows.

Rows are returned at one of two stages: `cleaned` (original units and labels) or `model_ready` (encoded and scaled).
"""
