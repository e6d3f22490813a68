import torch
from torch import nn
from transformers import AutoModel, BertConfig

ids = torch.tensor([[1, 2, 3]])
model = AutoModel.from_config(BertConfig(vocab_size=64, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8))
model.requires_grad_(False)
model.pooler = nn.Sequential(nn.Linear(8, 8))
features = model(ids).last_hidden_state
print(features.numpy().shape)
