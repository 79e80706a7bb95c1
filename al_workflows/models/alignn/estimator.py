"""ALIGNN as a scikit-learn-style regressor."""

import logging
from dataclasses import replace
from hashlib import sha256
from typing import Any, Self

import torch
from alignn.models.alignn_atomwise_pure import ALIGNNAtomWisePure, ALIGNNAtomWisePureConfig
from jarvis.core.specie import cgcnn_feature_json
from monty.serialization import loadfn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from al_workflows.arrays import Floats
from al_workflows.errors import InputError
from al_workflows.features.packed_graph import Graph
from al_workflows.models.alignn.training import Engine, Schedule, train
from al_workflows.models.checkpoints import CHECKPOINTS
from al_workflows.models.inputs import Rows, extra

_SIZES = ("alignn_layers", "gcn_layers", "hidden_features")
logger = logging.getLogger(__name__)


class Alignn(RegressorMixin, BaseEstimator):
    """The paper's ALIGNN (Choudhary and DeCost, npj Comput. Mater. 7, 185).

    Parameters
    ----------
    epochs, batch_size, learning_rate, weight_decay
        Of AdamW on a one-cycle schedule, with the mean squared error of standardized labels as the loss.
    alignn_layers, gcn_layers, hidden_features
        The network's size.
    device
        ``"cpu"``, ``"cuda"`` or such as ``"cuda:1"``; ``"auto"`` takes CUDA if it is there.
    bfloat16
        Multiply matrices in bfloat16 while training. Predictions are always in float32.
    max_angles
        The most angles in one step, which bounds the memory. It does not change the batch.
    random_state
        Seeds the first weights and the batches.

    Attributes
    ----------
    network_
        The alignn package's ``ALIGNNAtomWisePure``, whose output is in the labels' unit.
    """

    reads = "graphs"

    def __init__(
        self,
        epochs: int = 50,
        *,
        batch_size: int = 128,
        learning_rate: float = 1e-3,
        weight_decay: float = 1e-5,
        alignn_layers: int = 2,
        gcn_layers: int = 2,
        hidden_features: int = 256,
        device: str = "auto",
        bfloat16: bool = False,
        max_angles: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.alignn_layers = alignn_layers
        self.gcn_layers = gcn_layers
        self.hidden_features = hidden_features
        self.device = device
        self.bfloat16 = bfloat16
        self.max_angles = max_angles
        self.random_state = random_state

    def new_network(self) -> Any:
        """Return the package's network with this size, at its seeded start."""
        config = ALIGNNAtomWisePureConfig(
            name="alignn_atomwise_pure",
            atom_input_features=92,
            calculate_gradient=False,
            energy_mult_natoms=False,
            use_penalty=False,
            **{name: getattr(self, name) for name in _SIZES},
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.random_state or 0)
            return _with_species(ALIGNNAtomWisePure(config))

    def fit(self, X: Rows, y: Floats) -> Self:
        """Train, going on from the last stored epoch if a job has provided `CHECKPOINTS`."""
        packed = _packed_graphs(X)
        level = float(y.mean())
        spread = float(y.std()) or 1.0
        labels, checkpoints = (y - level) / spread, CHECKPOINTS.get()
        settings = {name: value for name, value in self.get_params().items() if name != "device"}
        digest = sha256(repr(settings).encode() + labels.tobytes())
        for graph in packed:
            digest.update(graph)
        key = digest.hexdigest()

        engine = replace(self._engine(self.new_network()), bfloat16=self.bfloat16)
        schedule = Schedule(
            self.epochs, self.batch_size, self.learning_rate, self.weight_decay, self.random_state or 0
        )
        graphs = list(map(Graph.unpack, packed))
        start = checkpoints.load(key) if checkpoints else None
        for epoch, error, snapshot in train(engine, graphs, labels, schedule, start):
            if checkpoints and epoch < self.epochs:
                checkpoints.save(key, snapshot())
            logger.info(
                "Training alignn on %s materials (%s): epoch %d of %d, RMSE %.3g",
                *(f"{len(y):,}", engine.device, epoch, self.epochs, spread * error**0.5),
            )
        if checkpoints:
            checkpoints.discard(key)
        self.network_ = engine.network
        self.network_.zero_grad()
        with torch.no_grad():
            self.network_.fc.weight.mul_(spread)
            self.network_.fc.bias.mul_(spread).add_(level)
        return self

    def predict(self, X: Rows) -> Floats:
        check_is_fitted(self)
        return self._engine(self.network_).predict(list(map(Graph.unpack, _packed_graphs(X))))

    @classmethod
    def from_network(cls, network: Any) -> Self:
        """Take the weights of the package's ``ALIGNNAtomWisePure``, or of its DGL twin."""
        given = network.config.model_dump()
        estimator = cls(**{name: given[name] for name in _SIZES})
        estimator.network_ = estimator.new_network()
        needed = estimator.network_.config.model_dump()
        for name in ("link", "classification", "use_cutoff_function", "use_penalty", "conv_type", "use_zbl"):
            if given.get(name, needed[name]) not in (needed[name], False):
                raise InputError(
                    f"the network has {name}={given[name]!r}, and the paper's has {needed[name]!r}"
                )
        estimator.network_.load_state_dict(
            network.state_dict() | {"_species_table": estimator.network_._species_table}
        )
        return estimator

    def to_arrays(self) -> dict[str, Any]:
        """Return the fitted state."""
        return {name: tensor.cpu().numpy() for name, tensor in self.network_.state_dict().items()}

    def restore(self, arrays: dict[str, Any], n_features: int) -> Self:
        """Take on the state that `to_arrays` returned, whichever device it was trained on."""
        self.network_, self.device = self.new_network(), "auto"
        try:
            self.network_.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        except RuntimeError as error:
            raise ValueError("the weights do not fit the network") from error
        return self

    def _engine(self, network: Any) -> Engine:
        name = {"auto": "cuda" if torch.cuda.is_available() else "cpu"}.get(self.device, self.device)
        present = ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]
        if {"cuda": "cuda:0"}.get(name, name) not in present:
            raise InputError(f"there is no device {self.device!r} here. Available: {', '.join(present)}")
        return Engine(network.to(name), max_angles=self.max_angles)


def _with_species(network: Any) -> Any:
    """Fill the table of CGCNN atom features. As in jarvis-tools, elements past fermium count as fermium."""
    features = loadfn(cgcnn_feature_json)
    network._species_table[1:] = torch.tensor([features[str(min(number, 100))] for number in range(1, 120)])
    return network


def _packed_graphs(rows: Rows) -> list[bytes]:
    graphs = extra(rows, "graphs")
    if graphs is None:
        raise InputError("alignn needs structures, and this table has only features")
    return list(graphs)
