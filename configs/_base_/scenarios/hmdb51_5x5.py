# 26 classes, then 5 tasks of 5. The paper averages order seeds 1000, 1993 and 2021.
scenario = dict(type='mmcil.ClassIncremental', base=26, increment=5, order_seed=1000)
