"""Loads inputs, groups them into batches, and runs a method on each batch."""
