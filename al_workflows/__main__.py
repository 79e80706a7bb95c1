"""``python -m al_workflows`` is ``alw``."""

from al_workflows.cli.app import main

main()
