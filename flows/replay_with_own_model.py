"""Replay the demo releases (EMT labels, not DFT) as a jobflow flow, judged by a scikit-learn pipeline."""

from jobflow import run_locally
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from al_workflows.flows import ReplayMaker
from al_workflows.stores.workspace import embedded_store

maker = ReplayMaker(strategies=["rf-uncertainty"], models=[make_pipeline(StandardScaler(), Ridge(alpha=10))])
flow = maker.make("demo", "e_form", old_ids="demo-old", run_name="ridge")

store = embedded_store("alw-workspace")
run_locally(flow, store=store, log=False, ensure_success=True)

for curve in flow.output.resolve(store).curves:
    print(f"{curve.strategy}: {curve.informative.fraction:.0%} of the pool is informative")
