# The control of DER++, BiC, weight aligning and adapters: their memory and head, and nothing else.
_base_ = '../_base_/protocols/utd_linear_4x3.py'
