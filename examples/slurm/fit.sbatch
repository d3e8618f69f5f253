#!/bin/bash
#SBATCH --job-name=dkrr
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#
# Fits a model and predicts with it, on worker jobs that it submits and replaces as they end:
#
#     sbatch fit.sbatch ocean.zarr sst
#
# jobqueue.yaml describes those jobs. If this job is cut short, submit it again: it continues.
set -euo pipefail
data=$1 target=$2
model=$(basename "$data" .zarr).$target.model.zarr
cluster=(--cluster slurm --workers "${WORKERS:-8}" --wait "2 hours" --workdir work)

if [ -e "$model" ]; then
    echo "Using $model, which an earlier job fitted. If the data has changed since, remove it."
else
    dkrr fit "$data" --target "$target" --out "$model" "${cluster[@]}"
fi
dkrr predict "$model" "$data" --out predicted.zarr "${cluster[@]}"
