import blark
import pytest

from support.machine import ROOT


def test_the_reference_plc_code_parses_and_a_broken_copy_does_not():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "deploy" / "plc").glob("*.st")]
    assert len(sources) == 3
    for source in sources:
        assert blark.parse_source_code(source).transform().items
        assert "NOT RUN ON REAL HARDWARE" in source
    with pytest.raises(ValueError, match="not successfully parsed"):
        blark.parse_source_code("PROGRAM Broken IF TRUE THEN Request := FALSE; END_PROGRAM").transform()
