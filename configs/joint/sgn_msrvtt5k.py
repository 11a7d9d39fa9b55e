_base_ = '../_base_/protocols/msrvtt5k_2x5.py'

scenario = dict(joint=True)
