_base_ = '../_base_/protocols/jhmdb_5x2.py'

scenario = dict(joint=True)
