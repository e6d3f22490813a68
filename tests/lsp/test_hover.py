import pytest
from markdown_it import MarkdownIt

from gradsight_server.lsp import markup
from tests.lsp.editor import source
from tests.lsp.programs import NETWORK, NON_LEAF, NON_LEAF_RULE

STATES = source("""
    import torch

    rate = 0.1
    weight = torch.ones(3, requires_grad=True)
    data = torch.ones(3)
    hidden = weight * data
    kept = hidden.exp()
    kept.retain_grad()
    unused = torch.ones(1, requires_grad=True)
    total = (kept - rate * data).sum(dim=0)
    total.backward()
""")


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        (
            "weight =",
            [
                "**True**",
                "**True**: no tracked",
                "**None**",
                "**is filled** by backward",
                "**needs** `.detach()`",
            ],
        ),
        (
            "data =",
            [
                "**False**",
                "**True**: a tensor that does not require grad always is",
                "**None**",
                "**is not filled**",
                "**needs no** `.detach()`",
            ],
        ),
        (
            "hidden =",
            [
                "**True**",
                "**False**: it is computed",
                "**MulBackward0**",
                "**is not filled** by backward, unless `retain_grad()`",
                "**needs** `.detach()`",
            ],
        ),
        ("kept -", ["**True**", "**False**", "**ExpBackward0**", "**is filled**", "**needs**"]),
        ("unused =", ["**True**", "**True**", "**None**", "**is not filled**: no `backward()`", "**needs**"]),
    ],
)
def test_a_tensor_card_answers_the_five_questions(editor, project, name, answers):
    card = editor.hover(editor.open(project / "a.py", STATES), name)
    for question, answer in zip(
        ["requires_grad", "is_leaf", "grad_fn", ".grad", ".numpy()"], answers, strict=True
    ):
        assert f"`{question}` {answer}" in card


def test_the_reasons_link_to_their_lines(editor, project):
    uri = editor.open(project / "a.py", STATES)
    assert f"[line 4]({uri}#L4," in editor.hover(uri, "hidden =")


def test_operators_and_calls_stand_for_their_results(editor, project):
    uri = editor.open(project / "a.py", STATES)
    assert editor.hover(uri, "- rate").startswith("`kept - rate * data`")
    assert "SumBackward1" in editor.hover(uri, "sum(")


def test_anything_else_has_no_card(editor, project):
    uri = editor.open(project / "a.py", STATES)
    for text in [
        "import",
        "rate =",
        "rate *",
        "torch.ones",
        "3,",
        "requires_grad",
        "dim=",
        " * data",
        "= weight",
    ]:
        assert editor.hover(uri, text) is None, text


def test_a_module_and_an_optimizer_list_their_parameters(editor, project):
    lost = "self.lost = nn.Parameter(torch.ones(1)).double()\n        self.offset ="
    uri = editor.open(project / "a.py", NETWORK.replace("self.offset =", lost))
    sections = {part.split("**")[1]: part for part in editor.hover(uri, "net = ").split("\n\n")}
    assert all(f"`{name}`" in sections["4 trainable"] for name in ("body.weight", "body.bias", "spare"))
    assert "`offset`" in sections["1 frozen"]
    assert "lost`" in sections["1 unregistered, so missing from `parameters()`"]
    held = editor.hover(uri, "optimizer =")
    assert "**SGD** · holds 2 parameters" in held
    assert "body.bias" in held


def test_a_module_shows_the_flags_as_they_are_at_each_place(editor, project):
    ending = "if input():\n    net.spare.requires_grad = False\n    print(net, 1)\nelse:\n    print(net, 2)\n"
    uri = editor.open(project / "a.py", NETWORK + ending)
    editor.hints(uri)  # waits for the whole analysis, which sees both places in one run
    assert "**2 frozen**" in editor.hover(uri, "net, 1")
    assert "**1 frozen**" in editor.hover(uri, "net, 2")


def test_the_first_hover_also_finds_what_only_other_options_reach(editor, project):
    ending = source("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--squared", action="store_true")
        chosen = weight.square() if parser.parse_args().squared else hidden
    """)
    assert "non-leaf" in editor.hover(editor.open(project / "a.py", NON_LEAF + ending), "square()")


def test_half_typed_code_keeps_its_hovers_and_gets_no_syntax_error(editor, project):
    uri = editor.open(project / "a.py", NON_LEAF)
    editor.replace(uri, "loss = ", "other = torch.cat([hidden, \nloss = ")
    assert "MulBackward0" in editor.hover(uri, "hidden =")
    assert "SumBackward0" in editor.hover(uri, "loss =")
    assert all(each["code"] == NON_LEAF_RULE for each in editor.diagnostics(uri, NON_LEAF_RULE))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_positions_follow_the_negotiated_encoding(start, project, encoding):
    editor = start({"general": {"positionEncodings": [encoding]}})
    assert editor.capabilities["positionEncoding"] == encoding
    text = (
        NON_LEAF.replace("\n\n", "\n\f\n# \u2028\n").replace("print(", "print('é🔥', ").replace("\n", "\r\n")
    )
    uri = editor.open(project / "a.py", text)
    editor.replace(uri, "hidden.grad", "'🔥', hidden.grad")
    assert editor.diagnostics(uri, NON_LEAF_RULE)[0]["range"] == editor.range(uri, "hidden.grad")
    hover = editor.request("textDocument/hover", editor.at(uri, "hidden.grad"))
    assert hover["range"]["start"] == editor.range(uri, "hidden.grad")["start"]


MARKUP = [
    "[a](command:b)",
    "` [a](command:b) `",
    "<b>a</b>",
    "``![a](b)`",
    "a`\n\n<hr>",
    "\\`<i>`",
    "`` `<i>",
]


def live_markup(markdown: str) -> list[str]:
    parser = MarkdownIt()
    parser.validateLink = lambda _: True  # as editors do, for `file:`
    blocks = parser.parse(markdown)
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    return [
        token.attrs.get("href", token.type)
        for token in tokens
        if token.type in ("link_open", "image", "html_inline", "html_block")
    ]


@pytest.mark.parametrize("text", MARKUP)
def test_source_text_stays_text(editor, project, text):
    uri = editor.open(project / "a.py", f"{NON_LEAF}table = {{{text!r}: hidden}}\ntable[{text!r}].exp()\n")
    links = live_markup(editor.hover(uri, "exp()"))
    assert links
    assert all(link.startswith(uri) for link in links)
    assert not live_markup(
        f"{markup.prose(f'the `{text}` of {text}')} {markup.code(text)} {markup.escaped(text)}"
    )


def test_an_optimizer_of_unknown_class_is_no_tensor(editor, project):
    text = NETWORK.replace("torch.optim.SGD", "getattr(torch.optim, input())") + "optimizer.step()\n"
    uri = editor.open(project / "a.py", text)
    assert "requires_grad" in editor.hover(uri, "loss =")
    assert editor.hover(uri, "optimizer =") is None
    flow = editor.request("gradsight/flow", editor.at(uri, "optimizer ="))["flow"]
    assert flow is None or flow["title"] != "optimizer"
