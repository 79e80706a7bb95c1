# The serverless store, for flows that you run yourself with jobflow's run_locally.
# Save this as ~/.jobflow.yaml, or name it in JOBFLOW_CONFIG_FILE.
JOB_STORE:
  "@module": jobflow.core.store
  "@class": JobStore
  docs_store:
    "@module": al_workflows.stores.sqlite
    "@class": SQLiteStore
    path: ~/alw-workspace/store.sqlite
  additional_stores:
    data:
      "@module": al_workflows.stores.folder
      "@class": FolderStore
      path: ~/alw-workspace/blobs
