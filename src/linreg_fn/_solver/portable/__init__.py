"""The portable engine, in plain JAX: values only. `solve.py` has the whole algorithm."""
