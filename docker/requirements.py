"""`python3 requirements.py pyproject.toml` prints what the cpu and gpu images install, one a line."""

import sys

import tomllib

EXTRAS = ("dask", "mlflow", "tfds")

if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        project = tomllib.load(file)["project"]
    print(*project["dependencies"], sep="\n")
    for extra in EXTRAS:
        print(*project["optional-dependencies"][extra], sep="\n")
