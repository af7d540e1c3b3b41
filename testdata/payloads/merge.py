"""merge.py MIB FILE: keeps the results of pandas merges, up to MIB, and writes FILE on SIGTERM.

Python runs the handler only after the current call into pandas has returned.
"""
import os
import signal
import sys

import numpy
import pandas


def clean_up(*_):
    with open(sys.argv[2], "w") as output:
        output.write("cleaned up\n")
    os._exit(0)


signal.signal(signal.SIGTERM, clean_up)
max_bytes = int(sys.argv[1]) << 20
row_count = max_bytes // 640
left = pandas.DataFrame({"key": numpy.arange(row_count), "a": 1.0})
right = pandas.DataFrame({"key": numpy.arange(row_count)[::-1], "b": 2.0})
results = []
while len(results) * row_count * 32 < max_bytes:
    results.append(left.merge(right, on="key"))
signal.pause()
