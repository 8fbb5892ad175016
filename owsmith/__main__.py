from owsmith.cli import main

main()
