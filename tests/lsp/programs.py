"""Programs that several of the server's tests open."""

from tests.lsp.editor import source

NON_LEAF = source("""
    import torch

    weight = torch.ones(3, requires_grad=True)
    hidden = weight * 2
    loss = hidden.sum()
    loss.backward()
    print(hidden.grad)
""")
NON_LEAF_RULE = "grad-of-non-leaf"
SLOW = NON_LEAF + "".join(f"value{number} = hidden * {number} + weight\n" for number in range(3000))

NETWORK = source("""
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Linear(4, 4)
            self.head = nn.Linear(4, 1, bias=False)
            self.spare = nn.Parameter(torch.ones(1))
            self.offset = nn.Parameter(torch.ones(1), requires_grad=False)

        def forward(self, x):
            return self.head(self.body(x)) + self.offset

    net = Net()
    optimizer = torch.optim.SGD(net.body.parameters(), lr=0.1)
    loss = net(torch.ones(2, 4)).sum()
    loss.backward()
""")

CRASHING_MODEL = source("""
    from torch import nn

    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).numpy()
""")
CALLER = "import torch\nfrom model import Net\nnet = Net(2, 2)\nprint(net(torch.ones(2)))\n"
