import sys

if not sys.flags.safe_path:
    del sys.path[0]  # `python -m` puts the working folder first, and a cloned repository must not supply our imports

from treadle.frontends.cli import main

main()
