# 4 classes, then 2 tasks of 2. Each task brings new looks, in both motions.
scenario = dict(type='mmcil.ClassIncremental', base=4, increment=2)
