"""Wiring and words: the tasks, their output, and the Pulumi program."""
