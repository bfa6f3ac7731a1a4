"""Calls the kernels in `c/`, which are built at installation if there is a compiler."""
