"""Asks the clouds and Pulumi, and acts on them. Declares no resources."""
