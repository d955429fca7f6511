"""Many files as one body of traffic, and its turns table."""

from labkit.traffic.loading import Traffic, calls_of, load, turns_of

__all__ = ["Traffic", "calls_of", "load", "turns_of"]
