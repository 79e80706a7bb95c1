"""Run a campaign as a jobflow flow, with an atomate2 Maker as its recipe. EMT stands in for DFT."""

from jobflow import run_locally

import al_workflows
from al_workflows.dft.makers import EmtRelaxMaker
from al_workflows.flows import CampaignMaker, Limits, Sampling
from al_workflows.stores.workspace import embedded_store

maker = CampaignMaker(
    recipe=EmtRelaxMaker(relax_kwargs={"fmax": 0.05}),
    limits=Limits(budget=8),
    sampling=Sampling(batch=3, elements=["Cu", "Au"]),
    model="kernel",
)
flow = maker.make(None, "demo", "e_form", campaign_name="copper-gold")
run_locally(flow, store=embedded_store("alw-workspace"), log=False, ensure_success=True)

print("The most informative alloys:")
print(al_workflows.labels("copper-gold")[["material_id", "formula", "e_form", "round"]])
