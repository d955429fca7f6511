"""Which pieces of content a bill paid for. docs/context.md gives the method."""
