"""`python starter.py ...` is `imageloop ...`."""

from imageloop.cli.main import main

if __name__ == "__main__":
    main(prog_name="imageloop")
