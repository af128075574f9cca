"""Values that must not change from one `pulumi up` to the next.

Stacks store this module's and these classes' names: renaming one breaks their `destroy`.
"""

from datetime import UTC, datetime
from typing import Any

import pulumi
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pulumi import dynamic


class KeyedProvider(dynamic.ResourceProvider):
    """Creates the resource again only when its `key` changes."""

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        changed = _olds.get("key") != _news.get("key")
        return dynamic.DiffResult(changed, ["key"] if changed else [])


class FirstValueProvider(KeyedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("first-value", props | {"value": props["current"]})


class CreationTimeProvider(KeyedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return dynamic.CreateResult("creation-time", props | {"time": now})


class SshKeyProvider(KeyedProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        key = Ed25519PrivateKey.generate()
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        pair = {"private_key": private.decode(), "public_key": public.decode()}
        return dynamic.CreateResult("ssh-key", pair)


class FirstValue(dynamic.Resource, module="kimi-cluster", name="FirstValue"):
    """Keeps what `current` was at creation, such as the AMI that was the latest then."""

    value: pulumi.Output[Any]

    def __init__(self, name: str, key: str, current: object, opts: pulumi.ResourceOptions) -> None:
        props = {"key": key, "current": current, "value": None}
        super().__init__(FirstValueProvider(), name, props, opts)


class CreationTime(dynamic.Resource, module="kimi-cluster", name="CreationTime"):
    time: pulumi.Output[str]

    def __init__(self, name: str, key: pulumi.Input[str], opts: pulumi.ResourceOptions) -> None:
        super().__init__(CreationTimeProvider(), name, {"key": key, "time": None}, opts)


class SshKey(dynamic.Resource, module="kimi-cluster", name="SshKey"):
    """A cluster's own login key. It is a secret in the state, so whoever has that can log in."""

    private_key: pulumi.Output[str]
    public_key: pulumi.Output[str]

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=["private_key"])
        props = {"private_key": None, "public_key": None}
        super().__init__(SshKeyProvider(), name, props, pulumi.ResourceOptions.merge(opts, secret))
