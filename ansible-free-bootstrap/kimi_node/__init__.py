"""What runs on a node. It starts on the node's stock Python 3.10, with the standard library."""
