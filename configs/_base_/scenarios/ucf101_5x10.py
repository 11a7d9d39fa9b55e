# 51 classes, then 10 tasks of 5. The paper averages order seeds 1000, 1993 and 2021.
scenario = dict(type='mmcil.ClassIncremental', base=51, increment=5, order_seed=1000)
