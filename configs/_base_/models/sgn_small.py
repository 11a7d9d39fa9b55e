_base_ = './sgn.py'

# For 8,000 captions on a CPU: half as wide, and with no GloVe file to download.
model = dict(feature_dims=[512], embed_dim=128, hidden_dim=256, glove=None)
