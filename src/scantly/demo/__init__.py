"""Both tracks, end to end, on generated data."""
