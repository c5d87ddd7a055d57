"""usage: finetune.py FOLDER

Exports a recurrent model to FOLDER/model.onnx, and saves a batch with what
PyTorch makes of it: gradients.onnx, whose weights are the gradients, and the
losses of three steps of SGD.
"""
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.conv = nn.Embedding(11, 5), nn.Conv1d(5, 6, 3, padding=1)
        self.lstm, self.gru = nn.LSTM(6, 7, num_layers=2, bidirectional=True), nn.GRU(14, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens):
        x = self.conv(self.embed(tokens).permute(1, 2, 0)).relu().permute(2, 0, 1)
        return self.head(self.gru(self.lstm(x)[0])[0])


def export(model, path):
    torch.onnx.export(model, (tokens,), path, dynamo=False, input_names=["tokens"], dynamic_axes={"tokens": [0, 1]})


torch.manual_seed(0)
folder, model, tokens, labels = Path(sys.argv[1]), Tagger(), torch.randint(11, (6, 4)), torch.randint(3, (6, 4))
export(model, folder / "model.onnx")
np.save(folder / "tokens.npy", tokens)
np.save(folder / "labels.npy", labels)

optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
for step in range(3):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), labels.flatten())
    loss.backward()
    losses.append(loss.item())
    if step == 0:
        # Exporting the gradients as if they were weights puts them in the file's layout.
        gradients = Tagger()
        gradients.load_state_dict({name: p.grad for name, p in model.named_parameters()})
        export(gradients, folder / "gradients.onnx")
    optimizer.step()
np.save(folder / "losses.npy", np.float32(losses))
