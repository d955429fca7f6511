"""The charge that a source states for a call, and whether our figure agrees with it."""

import numpy as np
import pandas as pd

from labkit.billing import columns
from labkit.billing.columns import Array, numbers

TOLERANCE = 0.01
MISSED = "the source states another charge"
_DECIMALS = range(2, 6)  # a source rounds to cents at the coarsest
_LEAST_ROUNDING = 1e-6


def charges(turns: pd.DataFrame) -> Array:
    """With the user's own key a router reports only its fee, and the provider's charge apart."""
    reported = numbers(turns, "usd_reported")
    if not columns.is_used(turns, "usd_upstream"):
        return reported
    return np.add(reported, np.fmax(numbers(turns, "usd_upstream"), 0))


def rounding(turns: pd.DataFrame) -> Array:
    """Half of the last decimal place that any charge of the row's source uses."""
    charged, result = charges(turns), np.full(len(turns), _LEAST_ROUNDING)
    for _, rows in columns.groups(turns, ["source"]):
        stated = charged[rows][charged[rows] > 0]
        for places in _DECIMALS if len(stated) else ():
            if (abs(stated - stated.round(places)) < 1e-12).all():
                result[rows] = 0.5 * 10.0**-places
                break
    return result


def agrees(usd: Array, charged: Array, rounding: Array) -> Array:
    """False where either figure is unknown."""
    return np.less_equal(abs(usd - charged), np.fmax(TOLERANCE * charged, rounding) + 1e-12)


def misses(usd: Array, charged: Array, rounding: Array) -> Array:
    """False where either figure is unknown."""
    return np.logical_and(~np.isnan(usd + charged), ~agrees(usd, charged, rounding))
