"""Runs a data set of tasks, on threads or on a Ray cluster, and reports on the results."""
