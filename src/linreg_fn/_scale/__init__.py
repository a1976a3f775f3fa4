"""Summaries, streams, groups, windows and shards: `Sums` that are added, and then solved."""
