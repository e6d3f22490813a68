"""Programs that lack their data or their packages, and libraries that nothing calls."""

import pytest

from gradsight.probe.verdict import Status
from gradsight.results.witness import Fault, Quality

pytestmark = pytest.mark.torch

IMAGES = """
import argparse
from no_such_package import datasets
parser = argparse.ArgumentParser()
parser.add_argument("folder")
options = parser.parse_args()
loader = torch.utils.data.DataLoader(datasets.Photos(options.folder), batch_size=16)
net = nn.Sequential(nn.Conv2d(3, 2, 5), nn.Flatten(), nn.Linear(2 * 28 * 28, 7))
opt = torch.optim.Adam(net.parameters())
for step, (images, labels) in enumerate(loader):
    opt.zero_grad()
    loss = nn.functional.cross_entropy(net(images.to("cpu")).detach(), labels)
    loss.backward()
    opt.step()
    print(f"{step / len(loader):.2f} {loss.item():.3f}")
"""


def test_the_size_of_absent_images_is_found(bench):
    verdict = bench.write(IMAGES).verify("loss.backward()", None, {".detach()": ""})
    assert verdict.verified and "slice with synthesized inputs" in verdict.summary, verdict.summary
    assert "goes without the module `no_such_package`" in verdict.substitutions


@pytest.mark.parametrize("wrong", [".detach().requires_grad_()", ".no_such_method()"])
def test_a_slice_rejects_wrong_edits(bench, wrong):
    assert bench.write(IMAGES).verify("loss.backward()", None, {".detach()": wrong}).status is Status.REJECTED


def test_a_mutation_through_an_alias_is_kept(bench):
    bench.write("""
        def read(path):
            with open(path) as lines:
                return torch.tensor([[float(word) for word in line.split()] for line in lines])
        rows = read("rows.txt")
        hidden = nn.Linear(5, 3)(rows).sigmoid()
        seen = [hidden]
        seen[0].mul_(2)
        hidden.sum().backward()
    """)
    verdict = bench.verify("backward()", None, {".sigmoid()": ".sigmoid().clone()"})
    assert verdict.verified and "slice" in verdict.summary, verdict.summary


def test_a_lone_model(bench):
    bench.write("""
        class Tagger(nn.Module):
            def __init__(self, config, depth):
                super().__init__()
                self.words = nn.Embedding(config.vocabulary, config.width)
                self.blocks = [nn.GRU(config.width, config.width) for _ in range(depth)]
            def forward(self, tokens):
                x = self.words(tokens)
                for block in self.blocks:
                    x, _ = block(x)
                return x
    """)
    edits = {"[nn.GRU": "nn.ModuleList([nn.GRU", "(depth)]": "(depth)])"}
    verdict = bench.verify("self.blocks", Quality.REGISTERED, edits, definition="Tagger")
    assert "slice of `Tagger`" in verdict.summary and "33 of 33 parameters" in verdict.summary


def test_a_lone_training_function(bench):
    bench.write("""
        def train(model, loader, criterion, optimizer, device):
            model.train()
            for x, y in loader:
                loss = criterion(model(x.to(device)), y.to(device))
                loss.backward()
                optimizer.step()
    """)
    right = {"optimizer.step()": "optimizer.step(); optimizer.zero_grad()"}
    assert bench.verify("optimizer.step()", Fault.REUSED, right, definition="train").verified
    wrong = {"optimizer.step()": "optimizer.zero_grad(); optimizer.step()"}
    assert not bench.verify("optimizer.step()", Fault.REUSED, wrong, definition="train").verified


def test_a_backward_on_an_absent_loss_verifies_nothing(bench):
    bench.write("""
        import no_such_package
        loss = nn.Linear(2, 1)(torch.ones(2)).sum().detach()
        loss.backward()
    """)
    edit = {"loss = nn": "loss = no_such_package.soften(nn", ".detach()": ")"}
    assert not bench.verify("loss.backward()", None, edit).verified


def test_what_cannot_be_synthesized_is_not_verified(bench):
    bench.write("""
        import no_such_package
        value = no_such_package.compute()
        value.backward()
        print(value.grad)
    """)
    verdict = bench.verify("value.grad", Quality.PRESENT, {"compute()": "compute(); value.retain_grad()"})
    assert verdict.status is Status.UNVERIFIED
    assert "needs the module `no_such_package` at main.py:3" in verdict.summary
