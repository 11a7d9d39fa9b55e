# Discs, then squares, then triangles.
scenario = dict(type='mmcil.ClassIncremental', base=1, increment=1)
