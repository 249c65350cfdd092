from contextengine.cli import main

main()
