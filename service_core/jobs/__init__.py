"""Running jobs durably: queues, workers, and the child processes that do the computing.

A worker is a long-running process that takes jobs from queues, which the DBOS library keeps in the database. It runs
each job in a child process that it can limit and kill. An owner is the tenant that a job belongs to.
"""
