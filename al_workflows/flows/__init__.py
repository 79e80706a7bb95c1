"""jobflow Makers. Stored workflows name jobs and Makers by their import paths, so those are public."""

from al_workflows.flows.featurizing import FeaturizeMaker
from al_workflows.flows.pruning import PruneMaker
from al_workflows.flows.replaying import ReplayMaker
from al_workflows.flows.selecting import Batch, SelectMaker
from al_workflows.flows.training import TrainMaker

__all__ = ["Batch", "FeaturizeMaker", "PruneMaker", "ReplayMaker", "SelectMaker", "TrainMaker"]
