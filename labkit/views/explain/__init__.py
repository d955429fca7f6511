"""Sentences that say what a table means, and what it cannot tell. docs/python.md lists them."""

from labkit.views.explain.caching import advice, breaks, context
from labkit.views.explain.costs import cost, plan, prices, repriced, spend, stated
from labkit.views.explain.glance import first_step, overview
from labkit.views.explain.speed import baseline, comparison, retries, slow
from labkit.views.explain.wire import arguments, conversion, evidence, migration, quirks, streams

__all__ = [
    "advice",
    "arguments",
    "baseline",
    "breaks",
    "comparison",
    "context",
    "conversion",
    "cost",
    "evidence",
    "first_step",
    "migration",
    "overview",
    "plan",
    "prices",
    "quirks",
    "repriced",
    "retries",
    "slow",
    "spend",
    "stated",
    "streams",
]
