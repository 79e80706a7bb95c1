# Results in MongoDB, with tables and models in GridFS. Add username and password to both stores if needed.
# Save this as ~/.jobflow.yaml, or name it in JOBFLOW_CONFIG_FILE.
JOB_STORE:
  docs_store:
    type: MongoStore
    host: 127.0.0.1
    port: 27017
    database: alw
    collection_name: outputs
  additional_stores:
    data:
      type: GridFSStore
      host: 127.0.0.1
      port: 27017
      database: alw
      collection_name: blobs
