_base_ = '../_base_/protocols/hmdb51_5x5.py'
