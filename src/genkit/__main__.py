from genkit.cli.app import main

main()
