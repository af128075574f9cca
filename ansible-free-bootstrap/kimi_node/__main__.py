"""Performs one action, read as JSON from the named file or from standard input.

Writes JSON lines: any number of `progress`, then one `result` or `error`.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from kimi_node import paths
from kimi_node.action import Action, NodeError, from_json

_output = threading.Lock()


def emit(**event: Any) -> None:
    with _output:
        try:
            print(json.dumps(event), flush=True)
        except BrokenPipeError:
            os._exit(1)  # the controller has gone; jobs go on in their own units


def keep_talking() -> None:
    """Lets each end of the connection notice that the other is gone."""
    while True:
        time.sleep(2)
        emit(progress={})


def main() -> None:
    sys.path.append(str(paths.tools()))
    if not sys.argv[1:]:
        threading.Thread(target=keep_talking, daemon=True).start()
    request = Path(sys.argv[1]).read_text() if sys.argv[1:] else sys.stdin.read()
    try:
        action = from_json(Action, json.loads(request))
        emit(result=action.perform(lambda **progress: emit(progress=progress)))
    except (NodeError, OSError) as error:
        emit(error=str(error))
    except Exception as error:
        emit(error=f"unexpected {error!r}", traceback=traceback.format_exc())
    else:
        os._exit(0)  # all is written, and an orderly exit would wait for the transfer threads
    os._exit(1)


if __name__ == "__main__":
    main()
