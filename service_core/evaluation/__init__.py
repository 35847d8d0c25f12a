"""Cross-validation, model selection and the diagnostics that explain a pipeline's scores.

A job runs one spec, the user's description of a pipeline, on one dataset. Start with `plan` (the job's rows and folds),
`candidate` (a pipeline to try) and `engine.tasks` (the fits, and what is kept of them).
"""
