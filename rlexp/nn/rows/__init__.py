"""The row machine: it runs a function of each row of a batch as native code, with no compiler at training time.

`recording` runs the function once and notes torch's operations. `operations` turns each into `instructions` on single
numbers, `assembly` lays those out as a `program`, and `machine.c` interprets that. docs/row-machine.md says more.
"""
