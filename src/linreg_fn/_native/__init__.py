"""The native engine: the algorithms of the portable one in C++, for values only.

`kernels.cc` lists the kernels, and `solve.cc` is the place to start reading. `library.py`
loads a build, and `call.py` calls a kernel in it, within what `allowance.py` allows.
"""
