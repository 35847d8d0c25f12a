"""Imported by the fork server alone, so that no child pays for these first uses."""

import gc

from service_core.evaluation.runner import thread_pools
from service_core.jobs import attempt, intake, outputs  # noqa: F401
from service_core.profile import profile  # noqa: F401
from service_core.tables.units import registry

thread_pools()
registry()
# A collection in a child would touch, and so copy, every page that it shares with the server.
gc.freeze()
