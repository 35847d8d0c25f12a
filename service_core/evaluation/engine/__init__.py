"""Running a job's fits. `tasks` describes them, `run_task` runs one task, and `pool` runs many in parallel."""
