"""``python -m al_workflows`` is ``alw``."""

from al_workflows.cli.app import main

if __name__ == "__main__":
    main()
