# One worker job. Copy this file to ~/.config/dask/, and adapt it to your site.
jobqueue:
  slurm:
    cores: 4
    processes: 1
    memory: 8GB
    walltime: "01:00:00"
    log-directory: logs
    # queue: compute
    # account: my-project
    # interface: ib0
