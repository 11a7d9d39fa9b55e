# 15 classes, then 3 tasks of 4.
scenario = dict(type='mmcil.ClassIncremental', base=15, increment=4, order_seed=1000)
