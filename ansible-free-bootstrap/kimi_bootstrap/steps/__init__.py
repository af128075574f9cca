"""Decisions: pure functions from a node's facts to the actions that it still needs."""
