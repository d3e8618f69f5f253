"""A table as it comes: numbers in any units, a category, an ID column, and gaps.

    python examples/table.py --out table.png

The data are the diabetes study of Efron et al. (2004), which comes with scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_diabetes

from dask_dkrr import DKRR, load


def patients():
    table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={"target": "progression"})
    table["sex"] = table.sex.map({1: "first", 2: "second"})
    table["patient"] = [f"P{number:04}" for number in table.index]
    table.loc[::50, "bp"] = np.nan
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", default="table.png")
    args = parser.parse_args()
    table = patients()
    test = table.sample(frac=0.2, random_state=0)
    train = table.drop(test.index)

    model = DKRR().fit(train.drop(columns="progression"), train.progression)
    print("Features:", ", ".join(model.report_["features"]))
    print("Left out:", model.report_["ignored"])
    print("Rows with a gap:", model.report_["rows_dropped"]["progression"])

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "model.zarr")
        model = load(Path(folder) / "model.zarr")

    guess, std = model.predict(test, return_std=True)  # columns are picked by name
    print(test[["patient", "progression"]].assign(guess=guess, std=std).head().round())
    print(f"R2 on {len(test)} new patients: {model.score(test, test.progression):.2f}")
    model.plot().savefig(args.out, dpi=130)


if __name__ == "__main__":
    main()
