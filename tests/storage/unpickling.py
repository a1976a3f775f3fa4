"""Opens a model's pickle under any narwhals. As a program, it prints the type of what one holds.

A model of format 2 holds a member of `narwhals.Implementation`. That is pickled by its value, which
is a number in narwhals 1.37 and text in later releases, so narwhals itself refuses it after such
an upgrade. Every other name is looked up as `pickle.load` would.
"""

import pickle
import sys
from pathlib import Path

LIBRARIES = {1: "PANDAS", 6: "POLARS"}


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        found = super().find_class(module, name)
        if module.startswith("narwhals.") and name == "Implementation":
            return lambda value: found[LIBRARIES[value]]
        return found


def load(path):
    with Path(path).open("rb") as file:
        return Unpickler(file).load()


if __name__ == "__main__":
    print(type(load(sys.argv[1])).__name__)
