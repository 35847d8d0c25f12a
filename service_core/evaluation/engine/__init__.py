"""Tasks, running one, and the process pool that runs many."""
