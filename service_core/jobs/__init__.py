"""Running a job, and keeping it alive through queues and child processes."""
