# A slot works through the ready jobs, and starts none in its last two hours.
_fw_name: CommonAdapter
_fw_q_type: SLURM
# The queue's shell loses PATH, so rlaunch is given in full.
rocket_launch: /path/to/venv/bin/rlaunch -c /path/to/fireworks -w /path/to/fireworks/my_fworker.yaml rapidfire --timeout 7200
pre_rocket: |
  export FW_CONFIG_FILE=/path/to/fireworks/FW_config.yaml
  export JOBFLOW_CONFIG_FILE=/path/to/jobflow.yaml
job_name: alw-cpu
queue: cpu
walltime: "04:00:00"
nodes: 1
ntasks: 1
cpus_per_task: 8
