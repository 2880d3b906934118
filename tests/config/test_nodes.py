import pytest

from plantgate.config.nodes import Node, parse_node

GUID = "09087e75-8e5e-499b-954f-f2a9603db28a"


@pytest.mark.parametrize(
    ("text", "node"),
    [
        ("s=PT101.PV", Node("urn:plc", "s", "PT101.PV")),
        ('ns=3;s="DB1"."SP"', Node(3, "s", '"DB1"."SP"')),
        (" NS=3; I=042 ", Node(3, "i", "42")),
        ("ns=0;i=2258", Node(0, "i", "2258")),
        ("NS3|String|a;b=c", Node(3, "s", "a;b=c")),
        ("NS2|Numeric|5", Node(2, "i", "5")),
        (f"ns=1;g={{{GUID.upper()}}}", Node(1, "g", GUID)),
        ("ns=1;b=AQID", Node(1, "b", "AQID")),
        ("nsu=http://plc/a%3Bb%25;s=x", Node("http://plc/a;b%", "s", "x")),
    ],
)
def test_node_ids_are_read_as_people_copy_them_and_print_back(text, node):
    assert parse_node(text, "urn:plc") == node
    assert parse_node(str(node)) == node


def test_node_without_a_namespace_prints_without_one():
    assert str(parse_node("s=PV")) == "s=PV"


@pytest.mark.parametrize("text", ["PT101.PV", "", "s=", "ns=x;s=a", "i=-1", "i=4294967296", "i=a", "g=1", "b=!"])
def test_anything_else_is_refused_with_a_remedy(text):
    with pytest.raises(ValueError, match=r"Write it like|Copy it from"):
        parse_node(text)
