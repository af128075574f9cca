"""The Pulumi program: builds whatever the selected stack file describes."""

from kimi_cli.program import main

main()
