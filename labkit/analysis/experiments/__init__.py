"""Whether a change helped, and why. docs/compare.md gives the method."""
