"""Presenting a job's result to people: the headline sentences, and a report as one self-contained HTML page."""
