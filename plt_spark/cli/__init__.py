"""Options, printing and exit codes."""
