"""`python -m textray` is the command line."""

from textray.cli import main

main()
