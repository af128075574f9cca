"""Makes the kimi-cluster tasks available as `fab TASK`."""

from kimi_cli.tasks import namespace

__all__ = ["namespace"]
