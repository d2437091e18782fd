# The defaults, under the name that mini-swe-agent's users pass with -c.
