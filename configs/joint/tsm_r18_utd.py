_base_ = '../_base_/protocols/utd_4x3.py'

scenario = dict(joint=True)
