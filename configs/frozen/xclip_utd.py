# The control of `adapter/xclip_utd`.
_base_ = ['../_base_/protocols/xclip.py', '../_base_/scenarios/utd_4x3.py']

data_root = 'data/utd'
