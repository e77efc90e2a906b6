"""The local labelling page."""
