from rankle.cli.main import main

main()
