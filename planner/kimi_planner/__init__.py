"""Turns a stack file into a checked plan. Pure: no network and no subprocess."""
