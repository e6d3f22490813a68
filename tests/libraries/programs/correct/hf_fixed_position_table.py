import torch
from transformers import AutoModel, MarianConfig

model = AutoModel.from_config(MarianConfig(vocab_size=16, pad_token_id=0, decoder_start_token_id=0, d_model=4, encoder_layers=1, decoder_layers=1, encoder_attention_heads=1, decoder_attention_heads=1, encoder_ffn_dim=4, decoder_ffn_dim=4))
positions = model.encoder.embed_positions.weight
print(positions.numpy().shape)
