"""Calls to AWS through boto3."""
