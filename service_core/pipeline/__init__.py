"""The spec, the one fit loop and the fitted pipeline."""
