"""Moves a model's files from where they are to where they are needed, and verifies them."""
