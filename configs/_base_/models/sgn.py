# MCF-VC's backbone: SGN with Eq. 3 and 4 and the Glossary Ensemble. Eq. 12 has no attention loss.
model = dict(
    type='mmcil.SGNCaptioner',
    feature_dims=[2048, 2048],
    embed_dim=300,
    hidden_dim=512,
    glove='weights/glove.6B.300d.txt',
    glossary=dict(ensemble=True, min_count=3),
    gumbel_temperature=1.0,
    structured_dropout=0.1,
    attention_loss_weight=0.0,
    reduction='mean',
    beam_search=dict(width=5, length_penalty=1.6),
)
