"""Running a job, which is one spec (the user's description of a pipeline) on one dataset, without a server or a store.

`planning` checks the job and splits its rows, and `run` runs it. The package also has the other operations on whole
datasets: `profile`, `preview` and `promotion`.
"""
