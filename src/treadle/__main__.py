from treadle.frontends.cli import main

main()
