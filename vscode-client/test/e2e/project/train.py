import torch
import torch.nn.functional as F
from model import Classifier, balance

model = Classifier()
optimizer = torch.optim.Adam(model.parameters())
inputs, labels = torch.randn(32, 8), torch.randint(3, (32,))

for step in range(100):
    logits, scores = model(inputs)
    entropy = F.cross_entropy(logits, labels)
    penalty = balance(scores)
    loss = entropy + 0.1 * penalty
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
