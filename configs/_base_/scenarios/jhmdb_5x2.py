# 11 classes, then 2 tasks of 5.
scenario = dict(type='mmcil.ClassIncremental', base=11, increment=5, order_seed=1000)
