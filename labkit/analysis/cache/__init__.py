"""What broke the prompt cache, what that cost, and what another layout would save."""

from labkit.analysis.cache.breaks import cache_breaks
from labkit.analysis.cache.simulator import move_vendor, simulate_cache

__all__ = ["cache_breaks", "move_vendor", "simulate_cache"]
