"""The AWS provider, configured as the stack says, but quick to give up."""

import inspect
import json
import re
from typing import Any

import pulumi
import pulumi_aws as aws

# At the provider's default of 25, a launch without capacity is retried in silence for 50 minutes.
MAX_RETRIES = 5


def impatient_provider(name: str, region: str) -> aws.Provider:
    """An explicit provider inherits none of the stack's `aws:` settings, so they are passed on."""
    config = pulumi.Config("aws")
    arguments: dict[str, Any] = {"max_retries": MAX_RETRIES, "region": region}
    for parameter in list(inspect.signature(aws.ProviderArgs.__init__).parameters)[1:]:
        key = re.sub(r"_(\w)", lambda match: match[1].upper(), parameter)
        text = pulumi.runtime.get_config(config.full_key(key))
        if text is not None:
            is_json = (
                text.startswith(("{", "[")) or text in ("true", "false") or key == "maxRetries"
            )
            value = json.loads(text) if is_json else text
            secret = pulumi.runtime.is_config_secret(config.full_key(key))
            arguments[parameter] = pulumi.Output.secret(value) if secret else value
    return aws.Provider(name, **arguments)
