"""The entry point of `python -m ratewright`."""

from ratewright.cli import main

main()
