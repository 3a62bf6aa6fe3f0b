"""Print the tables in the docs. Each module of this folder with a `main` is one benchmark."""

import argparse
import importlib
import pkgutil

import benchmarks

HELPERS = ("__main__", "common", "gap_cases", "peers", "synthetic")
DEFAULT = ("speed", "speed_records", "accuracy")
"""The one that needs no real records comes first, since their absence ends the run."""

if __name__ == "__main__":
    known = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name not in HELPERS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {known}; by default {list(DEFAULT)}")
    for name in parser.parse_args().names or DEFAULT:
        if name not in known:
            parser.error(f"{name!r} is not one of {known}")
        importlib.import_module(f"benchmarks.{name}").main()
