"""What the clouds' components share: tags and the first-boot configuration."""

import base64
import json

import pulumi

# cloud-init prints the host keys on the first boot only. This prints them on every boot, so that
# a colleague can still get them from the cloud after a reboot.
_PRINT_HOST_KEYS = """\
#!/bin/sh
{
  echo '-----BEGIN SSH HOST KEY KEYS-----'
  cat /etc/ssh/ssh_host_*_key.pub
  echo '-----END SSH HOST KEY KEYS-----'
} > /dev/console
"""


def tags(kind: str) -> dict[str, str]:
    """On everything that we create. A change here would replace nodes."""
    return {
        "kimi-cluster-kind": kind,
        "kimi-cluster-project": pulumi.get_project(),
        "kimi-cluster-stack": pulumi.get_stack(),
    }


def user_data(**scripts_for_each_boot: str) -> str:
    """Base64 cloud-config. It holds no secret and no serving setting."""
    files = [
        {
            "path": f"/var/lib/cloud/scripts/per-boot/kimi-{name}",
            "permissions": "0755",
            "content": text,
        }
        for name, text in {"host-keys": _PRINT_HOST_KEYS, **scripts_for_each_boot}.items()
    ]
    return base64.b64encode(
        f"#cloud-config\n{json.dumps({'write_files': files})}\n".encode()
    ).decode()
