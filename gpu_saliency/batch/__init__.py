"""Dataset runs: list the inputs, plan what is left to do, and hand it to workers.

inputs    what the arguments name, kept in an index on disk (scratch)
names     which output belongs to which input
manifest  the record of what is done
folder    the output folder: its lock, and which files in it are ours
plan      the jobs that are left
work      the unit of work: read, decode, compute, encode, write
workers   processes on this machine; cluster has the same interface on Dask
runner    ties these together
"""
