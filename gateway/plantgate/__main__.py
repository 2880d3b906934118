"""`python -m plantgate`."""

from plantgate.cli.main import main

main()
