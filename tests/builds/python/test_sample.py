from sample import bold


def test_text_stays_text() -> None:
    assert bold("<") == "<b>&lt;</b>"
