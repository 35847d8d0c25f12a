"""`search.auto`: what is tried, how it is picked from, and the trail. docs/auto.md has the method."""
