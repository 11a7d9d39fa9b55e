_base_ = ['../_base_/protocols/xclip.py', '../_base_/scenarios/jhmdb_5x2.py']

data_root = 'data/jhmdb'
