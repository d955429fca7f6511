"""How figures are written for people, in the terminal, the notebooks and the report alike."""

import math
import re
from collections.abc import Sequence


def dollars(usd: float, *, places: int | None = None) -> str:
    """An amount such as "$1,234.50". Below ten cents it keeps two significant digits.

    A table passes `places`, so that all of its amounts have the same decimals.
    """
    if math.isnan(usd):
        return "unknown"
    usd = round(usd, 10)  # or the order in which a sum was added up could decide half a cent
    if places is None:
        places = decimals_for(usd)
    sign = "−" if round(usd, places) < 0 else ""
    return f"{sign}${abs(usd):,.{places}f}"


def decimals_for(usd: float) -> int:
    """The decimals that show this amount. For a table, give it the largest amount."""
    if not 1e-9 < abs(usd) < 0.1:
        return 2
    return 1 - math.floor(math.log10(abs(usd)))


def percent(share: float) -> str:
    """A share such as "52%". One that would round to none or to all says so: "<1%", ">99%"."""
    if math.isnan(share):
        return "unknown"
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= round(share, 9) < 1 else f"{share:,.0%}"


def rounded(number: float) -> str:
    """A large count in few characters, such as "56.4M", "188k" or "9,120"."""
    if math.isnan(number):
        return "unknown"
    if abs(number) >= 999_950_000:
        return f"{number / 1e9:,.1f}B"
    if abs(number) >= 999_500:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.0f}k" if abs(number) >= 10_000 else f"{number:,.0f}"


def duration(seconds: float) -> str:
    """A length of time such as "0.42 s", "8.4 s", "8 min 20 s" or "2 h 5 min"."""
    if math.isnan(seconds):
        return "unknown"
    if seconds < 59.95:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s".removesuffix(" 0 s")
    return f"{minutes // 60:,} h {minutes % 60} min".removesuffix(" 0 min")


def count(number: float, noun: str, plural: str | None = None) -> str:
    """A number with its noun, such as "1 call" or "1,204 calls"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,.0f} {plural or noun + 's'}"


def listing(names: Sequence[str], most: int = 3) -> str:
    """Names as a sentence has them: "a, b and c", or "a, b, c and 4 more"."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"


def project_name(folder: str) -> str:
    """A folder's last part. One such as "src" or "v2" tells little, so it keeps its parent."""
    parts = re.split(r"[/\\]", folder.rstrip("/\\"))
    return "/".join(parts[-1 if len(parts[-1]) > 3 else -2 :]) or folder
