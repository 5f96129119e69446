from ci_gen.cli.main import main

main()
