"""Turn token counts into dollars, and say how far each figure can be trusted.

Start with `bill` in bills.py. It takes the turns table, which has a row for each call, through
these steps:

1. quantities.py splits each call's tokens and tool uses into amounts that have one rate each.
2. matching.py finds the call's model in a snapshot, which is a price list of one date.
3. listings.py picks that model's rates for a date, a tier, a region and a prompt size, and
   quotes.py does so for every row.
4. charges.py multiplies the amounts by the rates.
5. basis.py marks the calls whose cost is unknown or uncertain, and gives the reason.

totals.py adds a bill up, and comparisons.py explains why two figures differ. prices.py defines the
records of a price list, snapshots.py loads and writes the lists, and catalogues.py builds them from
public catalogues. columns.py reads the table's columns as arrays.

Two kinds of rule can change a list's rates. The "corrections" are labkit's own fixes to the
catalogues, and an "overlay" is a file of the user's own prices and discounts. rule_files.py reads
both.
"""

from labkit.billing.bills import bill
from labkit.billing.comparisons import compare_bills, diff_snapshots, reconcile
from labkit.billing.quotes import ModelPrice, price_of
from labkit.billing.snapshots import Snapshot, load_snapshot
from labkit.billing.totals import BillTotal, bill_total

__all__ = [
    "BillTotal",
    "ModelPrice",
    "Snapshot",
    "bill",
    "bill_total",
    "compare_bills",
    "diff_snapshots",
    "load_snapshot",
    "price_of",
    "reconcile",
]
