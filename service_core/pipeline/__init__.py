"""The spec, its checks, the loop that fits its steps, and the fitted pipeline that is applied to new rows.

Rows are returned at one of two stages: `cleaned` (original units and labels) or `model_ready` (encoded and scaled).
"""
