from hushfit.cli.main import main

main()
