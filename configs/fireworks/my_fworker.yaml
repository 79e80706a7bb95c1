# Takes every job but ALIGNN's and DFT's. A worker with no category would take those too.
name: cpu
category: __none__
query: "{}"
