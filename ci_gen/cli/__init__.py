"""The command line, with one module for each command. No other package prints or chooses an exit code."""
