"""jobflow Makers. Stored workflows name jobs and Makers by their import paths, so those are public.

The DFT Makers are in `labelling` and `campaigning`, which are slower to import.
"""

from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.powerups import route
from al_workflows.flows.pruning import PruneMaker
from al_workflows.flows.replaying import ReplayMaker
from al_workflows.flows.selecting import Batch, SelectMaker
from al_workflows.flows.studying import StudyMaker
from al_workflows.flows.training import TrainMaker

__all__ = [
    "Batch",
    "FeaturizeMaker",
    "PruneMaker",
    "ReplayMaker",
    "SelectMaker",
    "StudyMaker",
    "TrainMaker",
    "route",
]
