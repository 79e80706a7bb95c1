"""Where jobs run on FireWorks."""

from copy import deepcopy

from jobflow import Flow

from al_workflows.flows.jobs import DFT_MARK, GPU_MARK


def route(flow: Flow, *, gpu: str = "gpu", dft: str = "dft") -> Flow:
    """Return a copy whose ALIGNN and DFT jobs, later rounds included, have these worker categories.

    The other jobs have none, so they go to a worker with ``category: __none__``.
    """
    routed = deepcopy(flow)
    for mark, category in ((GPU_MARK, gpu), (DFT_MARK, dft)):
        routed.update_config({"manager_config": {"_category": category}}, name_filter=mark)
    return routed
