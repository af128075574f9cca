"""The bundle's entry point. It must parse on any Python 3, to tell an old one so."""

import sys

if __name__ == "__main__":
    if sys.hexversion < 0x030A0000:
        sys.exit("python3 is older than 3.10. Put a newer one first on root's PATH.")
    from kimi_node.__main__ import main

    main()
