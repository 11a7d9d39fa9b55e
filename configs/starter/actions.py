# For your own videos: frozen X-CLIP, and no epochs. `mmcil extend` adds classes later.
_base_ = '../_base_/protocols/xclip.py'

data_root = 'data/mine'
# All classes in one task.
scenario = dict(type='mmcil.ClassIncremental')
