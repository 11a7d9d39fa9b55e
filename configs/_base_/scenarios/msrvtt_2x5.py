# Categories 0 to 9, then 5 tasks of 2, in order.
scenario = dict(type='mmcil.ClassIncremental', base=10, increment=2)
