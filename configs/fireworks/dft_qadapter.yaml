# One calculation a slot. Load your own modules in pre_rocket.
_fw_name: CommonAdapter
_fw_q_type: SLURM
# The queue's shell loses PATH, so rlaunch is given in full.
rocket_launch: /path/to/venv/bin/rlaunch -c /path/to/fireworks -w /path/to/fireworks/dft_fworker.yaml singleshot
pre_rocket: |
  export FW_CONFIG_FILE=/path/to/fireworks/FW_config.yaml
  export JOBFLOW_CONFIG_FILE=/path/to/jobflow.yaml
  export ESPRESSO_PSEUDO=/path/to/sssp/efficiency
  export ALW_PW_COMMAND="srun /path/to/pw.x"
job_name: alw-dft
queue: cpu
walltime: "24:00:00"
nodes: 1
ntasks: 32
