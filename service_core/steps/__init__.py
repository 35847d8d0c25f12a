"""One file for each step: the rule that a user writes, and what it learned."""
