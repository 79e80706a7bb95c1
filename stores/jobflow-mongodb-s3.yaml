# Results in MongoDB, with tables and models in an S3 bucket. boto3 finds the keys in ~/.aws/credentials.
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
      type: S3Store
      bucket: alw-blobs
      key: blob_uuid
      index:
        type: MongoStore
        host: 127.0.0.1
        port: 27017
        database: alw
        collection_name: blob_index
        key: blob_uuid
