"""`python -m xeof` is the `xeof` command."""

from xeof.cli import main

if __name__ == "__main__":
    main(prog_name="xeof")
