"""Ask a workspace about its runs with plain maggma queries. The same work on a MongoStore."""

import al_workflows
from al_workflows.stores.sqlite import SQLiteStore

al_workflows.replay("demo", strategies=["random"], models=["xgb-tiny"], fractions=[0.2], name="small")

with SQLiteStore("alw-workspace/store.sqlite") as store:
    for run in store.query({"alw": "run", "target": "e_form"}):
        for curve in run["curves"]:
            print(run["source"], curve["strategy"], "informative:", curve["informative"]["fraction"])

    for page in store.query({"alw": "ranks", "material_ids": "emt-0149"}):
        rank = page["first_rank"] + page["material_ids"].index("emt-0149")
        print(f"emt-0149 has the rank {rank} of {page['n_pool']} by {page['strategy']} in {page['run']}")
