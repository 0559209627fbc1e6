"""`python worker.py` is `imageloop worker`."""

import sys

from imageloop.cli.main import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]], prog_name="imageloop")
