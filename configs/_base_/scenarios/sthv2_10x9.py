# 84 classes, then 9 tasks of 10.
scenario = dict(type='mmcil.ClassIncremental', base=84, increment=10, order_seed=1000)
