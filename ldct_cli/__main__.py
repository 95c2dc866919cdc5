from ldct_cli.main import main

main()
