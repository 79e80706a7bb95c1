# Takes the jobs that train ALIGNN.
name: gpu
category: gpu
query: "{}"
