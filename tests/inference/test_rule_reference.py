from tools.rule_reference import PAGE, reference


def test_the_page_is_what_the_rules_say():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run `make rule-reference`"
