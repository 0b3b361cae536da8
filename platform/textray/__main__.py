from textray.cli import main

main()
