"""From reachable nodes and a plan to serving nodes. Knows no cloud."""
