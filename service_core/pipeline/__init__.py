"""The spec, its checks, the loop that fits its steps, and the fitted pipeline that is applied to new rows."""
