# Domain-incremental: all of MSVD, then all of MSR-VTT.
scenario = dict(type='mmcil.ClassIncremental', tasks=[['msvd'], ['msrvtt']])
