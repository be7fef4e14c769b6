from tabmkit.cli import main

main()
