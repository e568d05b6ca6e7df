from scatgraph.cli.main import main

main()
