"""Files and objects as a Cohort.

A format's reader yields a `Table`, and decides nothing: it keeps every column and row that could be names.
`assembly.py` then decides, by three rules:

- Where the input has names, nothing is matched by position.
- Row numbers never beat an id column.
- Where two readings are possible and differ, the error names both.
"""
