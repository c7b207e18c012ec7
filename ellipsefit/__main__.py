"""``python -m ellipsefit``."""

from ellipsefit.cli import main

main()
