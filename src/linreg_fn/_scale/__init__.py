"""Summaries of rows, and what they make possible: streams, groups, windows and shards."""
