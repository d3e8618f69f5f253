# conda env create && conda activate dask_dkrr && python -m pytest
name: dask_dkrr
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - click>=8.1
  - dask>=2025.5
  - distributed>=2025.5
  - finufft>=2.3
  - fsspec
  - numba>=0.61
  - numpy>=2
  - pandas>=2.2.2
  - psutil
  - pyarrow>=16
  - scikit-learn>=1.6
  - scipy>=1.14
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - xarray>=2025.6
  - zarr>=3.1.6
  # The extras hpc, plot, io and geo
  - aiohttp
  - cryptography
  - dask-jobqueue
  - matplotlib-base
  - netcdf4
  - pyproj
  - rioxarray
  - s3fs
  # The tests
  - flask
  - flask-cors
  - geopandas
  - hypothesis
  - ipykernel
  - moto
  - nbclient
  - nbformat
  - pint
  - pint-xarray
  - pytest
  - pytest-xdist
  - setuptools>=68
  - pip
  - pip:
      - --editable .  # also brings duckdb
