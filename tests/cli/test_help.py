from tests.support.programs import fedct


def test_help_describes_arguments_without_markup_escapes():
    help_text = fedct("denoise", "--help").stdout
    assert "A DICOM file or a tree of them." in help_text
    assert "[required]" in help_text
    assert "\\[" not in help_text
