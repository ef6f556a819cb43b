from rxadk.cli import main

main()
