"""The ways in: command line, terminal, inspector, ACP and Harbor."""
