from pareflow.cli import main

main()
