"""Cross-validation, model selection and the diagnostics that explain a pipeline's scores."""
